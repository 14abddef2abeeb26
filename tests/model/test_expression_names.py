"""How the names in an expression resolve to declarations, columns and built-in inputs."""

import pytest
from studies import TRUE_PARAMETERS, evaluate_ofv, make_mctmm_model, simulate_mctmm_data

from ordmark import InputError

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")


def test_names_resolve_to_declarations_then_exact_columns_then_any_case():
    data = simulate_mctmm_data()
    expected_ofv = evaluate_ofv(make_mctmm_model(), data)
    keyword_data = data.rename(columns={"X": "lambda", "TIME": "time"})
    definitions = {"response": "slope * z", "z": "X"}
    assert evaluate_ofv(make_mctmm_model("slope * x"), data) == expected_ofv
    assert evaluate_ofv(make_mctmm_model("slope * X"), data.assign(x=0, SLOPE=5, MET=1)) == expected_ofv
    assert evaluate_ofv(make_mctmm_model("slope * lambda"), keyword_data) == expected_ofv
    assert evaluate_ofv(make_mctmm_model("slope * `met`"), data.rename(columns={"X": "met"})) == expected_ofv
    assert evaluate_ofv(make_mctmm_model("response", define=definitions), data) == expected_ofv


@pytest.mark.parametrize(
    ("effect", "columns", "definitions", "message"),
    [
        ("slope * X", {"slope": 1}, {}, "both a name in the model and a column"),
        ("slope * met", {"met": 1}, {}, "both a name in the model and a column"),
        ("slope * dose", {"DOSE": 1, "Dose": 2}, {}, "could be any of the columns"),
        ("slope * a", {}, {"a": "b", "b": "a + 1"}, "defined by itself"),
        ("slope * (SEX == 'femal')", {"SEX": "Female"}, {}, "Did you mean 'Female'"),
    ],
)
def test_evaluate_rejects_ambiguous_or_unresolvable_name(effect, columns, definitions, message):
    with pytest.raises(InputError, match=message):
        evaluate_ofv(make_mctmm_model(effect, define=definitions), simulate_mctmm_data().assign(**columns))


def test_text_comparison_ignores_case_and_outer_spaces():
    data = simulate_mctmm_data()
    data["GROUP"] = data["ARM"].map({0: "placebo", 1: "Active "})
    expected_ofv = evaluate_ofv(make_mctmm_model("slope * ARM"), data)
    assert evaluate_ofv(make_mctmm_model("slope * (GROUP == 'active')"), data) == expected_ofv


def test_prev_and_t_resolve_to_previous_level_index_and_time():
    data = simulate_mctmm_data()
    data["DV"] += 1  # so that the labels differ from the level indices
    parameters = {name: TRUE_PARAMETERS[name] for name in ("alpha_1", "b_2", "slope")}
    model = make_mctmm_model("[0, slope, 2][prev] + t / 10", parameters, family="po", first=2, step="visit")

    explicit_data = data.assign(P=data.groupby("ID")["DV"].shift(fill_value=2) - 1)
    explicit_model = make_mctmm_model("slope * (P == 1) + 2 * (P == 2) + TIME / 10", parameters, family="po")
    assert evaluate_ofv(model, data) == pytest.approx(evaluate_ofv(explicit_model, explicit_data))
