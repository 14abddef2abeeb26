"""The covariates of a design: expressions of the dose, and categories."""

import pytest
from design_models import (
    HOLD_RULES,
    TWO_DOSE_REGIMENS,
    build_binary_model,
    build_weekly_scenario,
    fit_categorical_model,
    get_estimates,
    get_final_probabilities,
)
from scipy.special import expit

import ordmark


@pytest.mark.parametrize(("expression", "population"), [("0.2 * DOSE", {}), ("14 * DOSE / WT", {"WT": 70})])
def test_predict_evaluates_covariate_expression_of_dose(expression, population):
    regimens = {name: {**regimen, "covariates": {"CMAX": expression}} for name, regimen in TWO_DOSE_REGIMENS.items()}
    design = ordmark.Design(horizon=28, step=7, population=population, regimen=regimens)

    prediction = ordmark.predict(build_binary_model("slope * CMAX", parameters={"slope": 0.1}), design)

    assert get_final_probabilities(prediction) == pytest.approx(expit([-1.5, 0]))


def test_trial_covariate_expression_follows_dose_holds():
    model = build_binary_model("slope * CMAX", parameters={"alpha_1": -20, "slope": 2})
    regimens = {"active": {"dose": 100, "covariates": {"CMAX": "0.2 * DOSE"}}}

    grades = ordmark.trial(build_weekly_scenario(regimens, horizon=28, patients=5, rules=HOLD_RULES), model).grades

    # The grade is 1 after each dosed week and 0 after each held week, to within expit(-20).
    assert grades.query("grade == '1' and time > 0")["share"].to_numpy() == pytest.approx([1, 0, 1, 0])


@pytest.mark.parametrize("function_name", ["simulate", "predict", "trial"])
@pytest.mark.parametrize(
    ("population", "covariates", "categories"),
    [
        ({"SEX": "M"}, {}, ["male", "female"]),
        ({"SEX": {"choice": ["female", "M"]}}, {}, ["male", "female"]),
        ({}, {"ARM": "durg"}, ["drug", "control"]),
    ],
    ids=["population_value", "population_choice", "regimen_covariate"],
)
def test_unknown_category_in_design_is_rejected(function_name, population, covariates, categories):
    regimens = {"active": {"dose": 50, "covariates": covariates}}
    scenario = build_weekly_scenario(regimens, horizon=28, patients=4, population=population, uncertainty=False)
    fit = fit_categorical_model()
    arguments = (scenario, fit) if function_name == "trial" else (fit, scenario)

    with pytest.raises(ordmark.InputError) as error:
        getattr(ordmark, function_name)(*arguments)

    for category in categories:
        error.match(rf"\b{category}\b")


def test_predict_accepts_known_categories_in_any_letter_case():
    fit = fit_categorical_model()
    regimens = {"active": {"dose": 50, "covariates": {"ARM": "control"}}}
    design = ordmark.Design(horizon=28, step=7, population={"SEX": "Male"}, regimen=regimens)

    prediction = ordmark.predict(fit, design, draws=0)

    estimates = get_estimates(fit)
    expected = expit(estimates["alpha_1"] + 50 * estimates["slope"] + estimates["by_sex"])
    assert get_final_probabilities(prediction) == pytest.approx([expected])
