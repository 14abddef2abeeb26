"""The bootstrap against plain refits, and the use of its draws."""

import numpy as np
import pandas as pd
import pytest
from analysis_studies import BERNOULLI_MODEL, MIXED_DATA, MIXED_MODEL, MIXED_SUBJECT_COUNT, make_bernoulli_data
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from studies import make_mctmm_model

import ordmark
from ordmark.tools.resampling.bootstrap_fits import draw_resample_counts


def draw_unstratified_counts(subject_count, seed, sample_number):
    """Return how often each subject occurs in sample ``sample_number`` of a bootstrap with ``seed``."""
    return draw_resample_counts(np.zeros(subject_count, int), np.random.default_rng([seed, sample_number]))


@given(st.lists(st.integers(0, 4), min_size=1, max_size=30), st.integers(0, 99))
def test_draw_resample_counts_keeps_the_size_of_every_stratum(strata, seed):
    counts = draw_resample_counts(np.array(strata), np.random.default_rng(seed))

    assert np.bincount(strata, counts).tolist() == np.bincount(strata).tolist()


@pytest.mark.parametrize("method", ["laplace", "auto"])
def test_bootstrap_sample_matches_fit_to_duplicated_subjects(method):
    result = ordmark.bootstrap(ordmark.fit(MIXED_MODEL, MIXED_DATA, method=method), samples=2, seed=5)

    counts = draw_unstratified_counts(MIXED_SUBJECT_COUNT, seed=5, sample_number=2)
    drawn_ids = np.repeat(MIXED_DATA["ID"].unique(), counts)
    sample_data = pd.concat(
        MIXED_DATA[MIXED_DATA["ID"] == drawn_id].assign(ID=new_id) for new_id, drawn_id in enumerate(drawn_ids)
    )
    expected = ordmark.fit(MIXED_MODEL, sample_data, method=method)
    assert result.samples["ofv"][1] == pytest.approx(expected.ofv, abs=0.005)
    standardized_errors = (result.draws.iloc[1] - expected.parameters["estimate"]) / expected.parameters["se"]
    assert standardized_errors.abs().max() < 0.06


def test_bootstrap_counts_unbounded_samples_and_omits_that_limit():
    result = ordmark.bootstrap(ordmark.fit(BERNOULLI_MODEL, make_bernoulli_data(1, 19)), samples=60)

    success_counts = [draw_unstratified_counts(20, seed=0, sample_number=number)[0] for number in range(1, 61)]
    expected_count = success_counts.count(0)
    assert expected_count > 10
    assert result.samples["cause"].eq("alpha_1: unbounded").sum() == expected_count
    assert result.parameters.loc["alpha_1"].isna()[["se", "lower", "upper"]].tolist() == [True, True, False]


def test_bootstrap_extends_a_saved_result_but_does_not_shrink_it(tmp_path):
    fit = ordmark.fit(BERNOULLI_MODEL, make_bernoulli_data(10, 30))

    assert len(ordmark.bootstrap(fit, samples=3, out=tmp_path).draws) == 3
    assert len(ordmark.bootstrap(fit, samples=5, out=tmp_path).draws) == 5
    with pytest.raises(ordmark.InputError, match="a result with 5 samples"):
        ordmark.bootstrap(fit, samples=4, out=tmp_path)


def test_draws_from_uses_bootstrap_draws_only_for_their_own_fit(tmp_path):
    fit_directory = tmp_path / "fit"
    ordmark.fit(BERNOULLI_MODEL, make_bernoulli_data(10, 30)).save(fit_directory)
    logit_limits = ordmark.bootstrap(fit_directory, samples=100).draws["alpha_1"].quantile([0.025, 0.975])

    prediction = ordmark.predict(fit_directory, subject=1, draws=100, draws_from=fit_directory / "bootstrap")

    limits = prediction.at_least[["lower", "upper"]].iloc[0]
    assert limits.tolist() == pytest.approx(stats.logistic.cdf(logit_limits), abs=1e-3)
    different_fit = ordmark.fit(BERNOULLI_MODEL, make_bernoulli_data(11, 30))
    with pytest.raises(ordmark.InputError, match="this same fit"):
        ordmark.simulate(different_fit, draws_from=fit_directory / "bootstrap")


def test_draws_from_rejects_bootstrap_whose_samples_lack_a_group():
    data = make_bernoulli_data(20, 20).assign(RARE=[1] + [0] * 38 + [1])
    fit = ordmark.fit(make_mctmm_model("r * RARE", {"r": 0}, family="po"), data)
    result = ordmark.bootstrap(fit, samples=30)

    with pytest.raises(ordmark.InputError, match="do not determine r,"):
        ordmark.predict(fit, subject=1, draws_from=result)
