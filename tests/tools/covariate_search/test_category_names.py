"""Each category of a covariate gets its own parameter, whatever characters its label has."""

import numpy as np
import pytest
from input_tables import (
    make_rows,
)
from studies import make_mctmm_model

import ordmark
from ordmark.tools.covariate_search.relations import CandidateCovariate, CovariateRelation


def test_search_gives_each_category_its_own_parameter():
    event_counts = {"normal": (25, 50), "<ULN": (5, 40), ">ULN": (34, 40)}
    groups = [group for group, (_, size) in event_counts.items() for _ in range(size)]
    scores = np.concatenate([np.arange(size) < count for count, size in event_counts.values()]).astype(int)
    base = ordmark.fit(make_mctmm_model("0", {}, family="po"), make_rows(ALT=groups).assign(DV=scores))
    step = ordmark.search(base, "ALT", progress=False).log.iloc[0]

    def compute_deviance(count, size):
        return -2 * (count * np.log(count / size) + (size - count) * np.log(1 - count / size))

    expected = compute_deviance(64, 130) - sum(compute_deviance(*counts) for counts in event_counts.values())
    assert (step["df"], step["gain"]) == (2, pytest.approx(expected, abs=1e-3))


def test_relation_names_are_distinct_for_any_categories():
    categories = ("<ULN", ">ULN", "a b", "a.b", "a_b", "a_b_2", 1.0000001, 1.0000002)
    relation = CovariateRelation(
        CandidateCovariate("ALT", "normal", categories, is_categorical=True), "effect", ("DV", "effect")
    )
    assert len(relation.terms_by_parameter) == len(categories)
    assert list(relation.terms_by_parameter)[:2] == ["ALT_ltULN_on_effect", "ALT_gtULN_on_effect"]
