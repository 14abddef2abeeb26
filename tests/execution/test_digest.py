"""The digest of a run's settings."""

import numpy as np
from studies import make_mctmm_model

import ordmark
from ordmark.execution.digest import compute_run_digest


def test_compute_run_digest_depends_on_values_and_not_on_classes():
    class RenamedModel(ordmark.Model):
        pass

    model = make_mctmm_model("slope * X + eta", random={"eta": {}}, family="po", parameters={"slope": 0})
    renamed_model = RenamedModel.from_toml(model.to_toml())
    different_model = make_mctmm_model("slope * X + eta", random={"eta": {}})

    digest = compute_run_digest({"model": model, "draws": np.arange(3.0)})
    assert compute_run_digest({"model": renamed_model, "draws": np.arange(3.0)}) == digest
    assert compute_run_digest({"model": model, "draws": np.arange(4.0)}) != digest
    assert compute_run_digest({"model": different_model, "draws": np.arange(3.0)}) != digest
