"""Small tables in every source format, and logistic models with a closed-form OFV."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from studies import make_mctmm_model, simulate_mctmm_data

import ordmark
from ordmark.fits.loading import prepare_problem

DATA = simulate_mctmm_data(subject_count=6)
SOURCE_FORMATS = ["csv", "xlsx", "parquet", "frame"]
LOGISTIC_PARAMETERS = {"alpha_1": 0.3, "slope": 0.8}
WRITER_METHODS = {"csv": "to_csv", "xlsx": "to_excel", "parquet": "to_parquet"}


def write_source(frame, source_format, directory):
    """Return ``frame`` as a data source in ``source_format``, with any file in ``directory``."""
    if source_format == "frame":
        return frame
    path = directory / f"data.{source_format}"
    getattr(frame, WRITER_METHODS[source_format])(path, index=False)
    return path


def write_text(text, directory, encoding="utf-8"):
    """Write ``text`` in ``encoding`` to data.csv in ``directory``, and return that path."""
    path = directory / "data.csv"
    path.write_bytes(text.encode(encoding))
    return path


def evaluate_text(content, directory, model=None):
    """Evaluate ``model``, by default an mCTMM, on a file in ``directory`` with the text or bytes ``content``."""
    path = directory / "data.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return ordmark.evaluate(model or make_mctmm_model(), path)


def make_logistic_model(effect, **data_keys):
    """Return a binary model whose logit is 0.3 plus ``effect``, with ``data_keys`` as its [data] section."""
    parameters = LOGISTIC_PARAMETERS if "slope" in effect else {"alpha_1": 0.3}
    return make_mctmm_model(effect, parameters, data=data_keys, family="po", levels=[0, 1])


def compute_logistic_ofv(scores, covariate):
    """Return the approximate OFV of the binary ``scores`` when the logit is 0.3 + 0.8 * ``covariate``."""
    probabilities = expit(0.3 + 0.8 * np.asarray(covariate, dtype=float))
    return pytest.approx(-2 * np.log(np.where(scores, probabilities, 1 - probabilities)).sum(), abs=1e-8)


def make_rows(**columns):
    """Return ``columns`` with one subject in each row, and with scores that alternate between 0 and 1."""
    row_count = len(next(iter(columns.values())))
    return pd.DataFrame({"ID": np.arange(row_count) + 1, "DV": np.arange(row_count) % 2, **columns})


def fit_at_initial_values(initial_model, source):
    """Return a fit of ``source`` whose estimates are the values in ``initial_model``."""
    fields = initial_model.model_dump(exclude_defaults=True)
    fields["parameters"] = {name: entry | {"fixed": True} for name, entry in fields["parameters"].items()}
    return ordmark.fit(ordmark.Model(**fields), source)


def read_times(source, **data_keys):
    """Return the elapsed times of ``source``, read with the [data] section ``data_keys``."""
    model = make_mctmm_model("0", {}, data=data_keys, levels=[0, 1])
    return prepare_problem(model, source).records.time.tolist()


def read_subject_ids(source, **data_keys):
    """Return the IDs of the subjects that are read from ``source`` with the [data] section ``data_keys``."""
    return prepare_problem(make_logistic_model("0", **data_keys), source).subject_ids


def load_reference_model(directory, **data_keys):
    """Return the model.toml in ``directory``, with ``data_keys`` added to its [data] section."""
    fields = ordmark.load_model(directory / "model.toml").model_dump(exclude_defaults=True)
    fields["data"] = fields.get("data", {}) | data_keys
    return ordmark.Model(**fields)


def make_deaths(death_cell=5):
    """Return two forms of a study in which every fourth subject's last row is a death.

    In the first, EXIT marks the death and DV holds ``death_cell``. In the second, DV holds "death".
    """
    data = simulate_mctmm_data(subject_count=12)
    is_death = (data.index % 32 == 7).tolist()
    marked = data.assign(DV=data["DV"].mask(is_death, death_cell), EXIT=np.where(is_death, "death", None))
    named = data.assign(DV=data["DV"].astype(object).mask(is_death, "death"))
    return marked, named
