"""The covariate search against plain fits and simulated effects."""

import numpy as np
import pytest
from analysis_studies import MIXED_DATA, MIXED_MODEL, MIXED_SUBJECT_COUNT
from scipy import stats
from studies import make_mctmm_model

import ordmark
from ordmark.tools.covariate_search.relations import resolve_covariate_target


@pytest.mark.slow
def test_search_selects_the_true_covariate_among_noise(tmp_path):
    rng = np.random.default_rng(1)
    subject_indices = MIXED_DATA["ID"] - 1
    noise_columns = {f"D{index}": rng.normal(50, 10, MIXED_SUBJECT_COUNT)[subject_indices] for index in range(9)}
    data = MIXED_DATA.assign(**noise_columns)
    data["SITE"] = rng.choice(["a b", "<i>", "C"], MIXED_SUBJECT_COUNT)[subject_indices]
    fit_directory = tmp_path / "fit"
    ordmark.fit(make_mctmm_model("eta", {}, {"eta": {}}), data, method="laplace").save(fit_directory)

    result = ordmark.search(fit_directory, ["X", "SITE", *noise_columns])

    assert result.selected == [("X", "effect")]
    expected = ordmark.fit(MIXED_MODEL, data, method="laplace")
    first_step = result.log.query("step == 1").set_index("covariate")
    assert first_step.loc["X", "ofv"] == pytest.approx(expected.ofv, abs=0.002)
    assert first_step.loc["SITE", "p_value"] == pytest.approx(stats.chi2.sf(first_step.loc["SITE", "gain"], 2))
    final_fit = ordmark.load(fit_directory / "search/final")
    assert final_fit.estimates["X_on_effect"] == pytest.approx(expected.estimates["slope"], rel=1e-3)
    assert ordmark.evaluate(result.model, data, method="laplace").ofv == pytest.approx(expected.ofv, abs=0.002)
    assert "Covariate search" in ordmark.report(fit_directory, replicates=2).read_text("utf-8")


@pytest.mark.slow
def test_search_recovers_effects_on_met_and_on_a_hazard():
    true_model = make_mctmm_model(
        "0",
        {"alpha_1": 0, "met": 2, "lost.rate": 0.02},
        met="met * exp(G)",
        levels=[0, 1],
        exit={"lost": {"interval": 9, "effect": "1.5 * G"}},
    )
    true_ratios = np.exp([1, 1.5])
    design = ordmark.Design(horizon=20, patients=200, population={"G": {"choice": [0, 1], "weights": [3, 2]}})
    data = ordmark.simulate(true_model, design, covariates=True)
    base_fit = ordmark.fit(make_mctmm_model("0", {}, exit={"lost": {"interval": 9}}), data)

    effects = ordmark.search(base_fit, "G", on=["met", "hazard"]).effects.set_index("on")

    assert list(effects.index) == ["met", "lost"]
    assert ((effects["lower"] < true_ratios) & (true_ratios < effects["upper"])).all()


@pytest.mark.slow
def test_search_keeps_its_result_and_final_fit_consistent_on_overwrite(tmp_path):
    fit_directory = tmp_path / "fit"
    search_directory = fit_directory / "search"
    ordmark.fit(make_mctmm_model("0", {}), MIXED_DATA.assign(NOISE=MIXED_DATA["ID"] % 2)).save(fit_directory)
    ordmark.search(fit_directory, "X")
    assert (search_directory / "forest.png").exists()

    # A user's file in the final fit prevents the overwrite, and the earlier result remains.
    user_file = search_directory / "final/notes.txt"
    user_file.write_text("mine")
    with pytest.raises(ordmark.InputError, match=r"would delete notes\.txt"):
        ordmark.search(fit_directory, "NOISE", overwrite=True)
    assert ordmark.search(fit_directory, "X").selected == [("X", "effect")]
    assert ordmark.load_analysis(search_directory).selected == [("X", "effect")]

    user_file.unlink()
    assert ordmark.search(fit_directory, "NOISE", overwrite=True).selected == []
    assert "X_on_effect" not in ordmark.load(search_directory / "final").estimates
    assert not (search_directory / "forest.png").exists()


def test_search_rejects_a_covariate_that_is_missing_for_a_subject():
    data = MIXED_DATA.assign(AGE=MIXED_DATA["ID"].where(MIXED_DATA["ID"] != 3))
    fit = ordmark.fit(make_mctmm_model("0", {}), data)

    with pytest.raises(ordmark.InputError, match="missing for a whole subject"):
        ordmark.search(fit, "AGE")


def test_resolve_covariate_target_does_not_take_an_outcome_named_exit_for_a_hazard():
    model = ordmark.Model(outcome={"exit": {"family": "po"}, "death": {"family": "tte"}})
    assert resolve_covariate_target(model, "hazard") == ("death.effect", ("death", "effect"))
