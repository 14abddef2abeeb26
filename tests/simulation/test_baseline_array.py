"""The baseline distribution of a simulation may be a NumPy array."""

import numpy as np
from studies import make_mctmm_model

import ordmark


def test_simulate_accepts_a_numpy_baseline():
    model = make_mctmm_model("0", {"alpha_1": 0, "met": 2}, levels=[0, 1], first="condition")
    rows = ordmark.simulate(model, ordmark.Design(horizon=1), baseline=np.array([0.0, 1.0]))
    assert set(rows.query("TIME == 0")["DV"]) == {1}
    assert ordmark.Design(horizon=1, baseline=np.array([0.0, 1.0])).baseline == (0, 1)
