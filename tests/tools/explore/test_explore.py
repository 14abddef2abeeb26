"""The summary of a data set, and its advice on families."""

import numpy as np
import pandas as pd
import pytest
from input_tables import (
    make_deaths,
)
from studies import simulate_mctmm_data

import ordmark


@pytest.mark.parametrize(("met", "advice"), [(10, "mctmm suits"), (0.01, "po may be enough")])
def test_explore_distinguishes_dependent_from_independent_scores(met, advice):
    data = simulate_mctmm_data(met=met)
    exploration = ordmark.explore(data)
    assert advice in str(exploration)
    expected = pd.crosstab(data.groupby("ID")["DV"].shift(), data["DV"])
    np.testing.assert_array_equal(exploration.transitions, expected)


def test_explore_reports_a_marked_death_as_an_exit():
    marked, _ = make_deaths()
    summary = ordmark.explore(marked).to_dict()
    assert (summary["levels"], summary["exits"]) == ([0, 1, 2], {"death": 3})
    assert not any("Pool" in advice for advice in summary["advice"])
