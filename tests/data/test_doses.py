"""The dose columns and the [data] keys that name them, against closed forms and equivalent files."""

import numpy as np
import pandas as pd
import pytest
from studies import evaluate_ofv

import ordmark
from ordmark.fits.loading import prepare_problem

DOSED_ROWS = pd.DataFrame(
    {"ID": 1, "TIME": [0, 1, 12, 24], "EVID": [1, 0, 0, 0], "AMT": [100, 0, 0, 0], "DV": [None, 0, 0, 1]}
)
BOLUS_AMOUNTS = 100 * np.exp(-0.2 * np.array([1, 12, 24]))


def make_dosed_model(effect="b * A", other_states=None, **data):
    return ordmark.Model(
        data=data,
        parameters={"alpha_1": -2, "k": 0.2, "b": 0.05},
        state={"A": {"derivative": "-k * A", "cmt": 1}, **(other_states or {})},
        outcome={"DV": {"family": "po", "levels": [0, 1], "effect": effect}},
    )


def compute_expected_ofv(amounts, scores):
    """Return the OFV of the binary ``scores`` under `make_dosed_model`, when its state holds ``amounts``."""
    logits = -2 + 0.05 * np.asarray(amounts)
    return 2 * np.logaddexp(0, np.where(scores, -logits, logits)).sum()


@pytest.mark.parametrize(
    ("columns", "keys"),
    [
        ({"DUR": [24, 0, 0, 0]}, {}),
        ({"tinf": [24, None, None, None]}, {}),
        ({"DUR": 24, "RATE": [-2, 0, 0, 0]}, {}),
        ({"DUR": 24, "RATE": [100 / 24, 0, 0, 0]}, {}),
        ({"HOURS": 24}, {"duration": "HOURS"}),
    ],
)
def test_evaluate_infuses_over_a_duration(columns, keys):
    assert evaluate_ofv(make_dosed_model(**keys), DOSED_ROWS.assign(**columns)) == pytest.approx(3.47980, abs=1e-5)


@pytest.mark.parametrize(
    ("columns", "covariates"),
    [
        (
            {"DUR": 24, "F1": 0.5, "ALAG1": 2, "SS": 1, "CMT": -1, "MDV": 100},
            ["DUR", "f1", "ALAG1", "SS", "CMT", "MDV"],
        ),
        ({"DUR": 0, "F1": 1, "ALAG1": 0, "ADM": 1, "CMT": 0}, []),
    ],
)
def test_evaluate_gives_a_bolus_if_reserved_columns_are_covariates_or_neutral(columns, covariates):
    ofv = evaluate_ofv(make_dosed_model(covariates=covariates), DOSED_ROWS.assign(**columns))
    assert ofv == pytest.approx(compute_expected_ofv(BOLUS_AMOUNTS, [0, 0, 1]))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"AMT": 5, "F1": 0.5}, "F1 = '0.5' is NONMEM's bioavailability"),
        ({"AMT": 5, "ALAG1": 2}, "ALAG1 = '2' is NONMEM's lag time"),
        ({"AMT": 5, "ADM": 2}, "administration route"),
        ({"AMT": 0, "RATE": 10, "SS": 1}, "steady state"),
        ({"AMT": 0, "EVID": 2, "CMT": -1}, "turns a compartment off"),
        ({"AMT": 5, "DUR": -1}, "DUR = '-1' is negative"),
        ({"AMT": 5, "DUR": 2, "RATE": 1}, "not the amount divided by the rate"),
        ({"AMT": 5, "DUR": 2, "TINF": 2}, "both DUR and TINF"),
    ],
)
def test_prepare_rejects_unsupported_dose_records(cells, message):
    data = pd.concat([DOSED_ROWS, pd.DataFrame([{"ID": 1, "TIME": 30, "EVID": 1, **cells}])])
    with pytest.raises(ordmark.InputError, match=message):
        prepare_problem(make_dosed_model(), data)


def test_prepare_requires_role_of_dur_used_in_expression():
    with pytest.raises(ordmark.InputError, match=r'duration = "DUR".*covariates = \["DUR"\]'):
        prepare_problem(make_dosed_model("b * A + DUR"), DOSED_ROWS.assign(DUR=3))


def test_cmt_0_is_compartment_1_among_several():
    model = make_dosed_model(other_states={"B": {"derivative": "0", "cmt": 2}})
    assert evaluate_ofv(model, DOSED_ROWS.assign(CMT=0)) == pytest.approx(
        compute_expected_ofv(BOLUS_AMOUNTS, [0, 0, 1])
    )


def test_role_keys_rename_columns_in_evaluate_and_simulate():
    names = {"AMT": "MG", "EVID": "KIND", "ADDL": "MORE", "II": "TAU", "CMT": "SITE", "MDV": "SKIP"}
    data = DOSED_ROWS.assign(ADDL=[1, 0, 0, 0], II=[6, 0, 0, 0], CMT=1, MDV=[1, 0, 0, 0])
    renamed_model = make_dosed_model(**{name.lower(): column for name, column in names.items()})
    renamed_data = data.rename(columns=names)
    assert evaluate_ofv(renamed_model, renamed_data) == pytest.approx(evaluate_ofv(make_dosed_model(), data))
    design = ordmark.Design(horizon=3, patients=2, regimen={"drug": {"dose": 10}})
    for source, renamed_source in ((data, renamed_data), (design, design)):
        default_replicate = ordmark.simulate(make_dosed_model(), source, covariates=True)
        expected = default_replicate.rename(columns=names)
        replicate = ordmark.simulate(renamed_model, renamed_source, covariates=True)
        pd.testing.assert_frame_equal(replicate[expected.columns], expected, check_dtype=False)
        expected_ofv = evaluate_ofv(make_dosed_model(), default_replicate)
        assert evaluate_ofv(renamed_model, replicate) == pytest.approx(expected_ofv)
    with pytest.raises(ordmark.InputError, match=r"no column 'MG'.*\[data\] amt"):
        prepare_problem(renamed_model, data)


@pytest.mark.parametrize("scores", [[0, 1, 0], [0, 0, 1]])
def test_prepare_requires_score_dose_rows_for_scored_dose_row(scores):
    data = pd.DataFrame({"ID": 1, "TIME": [0, 7, 14], "AMT": [50, 50, None], "DV": scores})
    amounts = np.array([0, 50 * np.exp(-1.4), 50 * np.exp(-1.4) + 50 * np.exp(-2.8)])
    with pytest.raises(ordmark.InputError, match=r"score_dose_rows = false .* score_dose_rows = true"):
        prepare_problem(make_dosed_model(), data)
    assert evaluate_ofv(make_dosed_model(score_dose_rows=True), data) == pytest.approx(
        compute_expected_ofv(amounts, scores)
    )
    placeholder_model = make_dosed_model(score_dose_rows=False)
    assert evaluate_ofv(placeholder_model, data) == pytest.approx(compute_expected_ofv(amounts[2:], scores[2:]))
    assert len(ordmark.simulate(make_dosed_model(score_dose_rows=True), data)) == 3


def test_cmt_selects_an_outcome_and_a_replicate_keeps_its_doses():
    fields = make_dosed_model(dvid="CMT").model_dump(exclude_defaults=True)
    fields["outcome"]["DV"]["dvid"] = 3
    model = ordmark.Model(**fields)
    concentration = pd.DataFrame([{"ID": 1, "TIME": 30, "EVID": 0, "AMT": 0, "DV": 1.7, "CMT": 2}])
    data = pd.concat([DOSED_ROWS.assign(CMT=[1, 3, 3, 3]), concentration])
    assert evaluate_ofv(model, data) == pytest.approx(compute_expected_ofv(BOLUS_AMOUNTS, [0, 0, 1]))
    replicate = ordmark.simulate(model, data, covariates=True)
    assert replicate["CMT"].tolist() == [1, 3, 3, 3, 2]
    simulated_scores = replicate["DV"].dropna().tolist()
    assert evaluate_ofv(model, replicate) == pytest.approx(compute_expected_ofv(BOLUS_AMOUNTS, simulated_scores))
