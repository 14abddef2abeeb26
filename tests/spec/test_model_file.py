"""A model file is equivalent to its Python objects, and its errors name the file, the location and a hint."""

import pytest
from studies import simulate_mctmm_data

import ordmark
from ordmark import Data, InputError, Model, Outcome, Parameter, RandomEffect

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")

MODEL_TEXT = """
[data]
filter = "ARM == 1"
[parameters]
slope = -1
ed50 = { value = 100, lower = 0 }
[random]
eta = { sd = 0.5 }
[define]
response = "slope * X / (ed50 + X)"
[outcome.DV]
family = "mctmm"
levels = [0, 1, 2]
effect = "eta + response"
"""


def test_from_toml_equals_model_built_from_objects():
    model = Model(
        data=Data(filter="ARM == 1"),
        parameters={"slope": -1, "ed50": Parameter(value=100, lower=0)},
        random={"eta": RandomEffect(sd=0.5)},
        define={"response": "slope * X / (ed50 + X)"},
        outcome={"DV": Outcome(family="mctmm", levels=[0, 1, 2], effect="eta + response")},
    )
    assert Model.from_toml(MODEL_TEXT) == model
    assert Model.from_toml(model.to_toml()) == model


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("[parameters]", "[parameter]", "Did you mean 'parameters'"),
        ("effect =", "efect =", r"\[outcome.DV\]: there is no key 'efect'. Did you mean 'effect'"),
        ('"mctmm"', '"mctm"', r"\[outcome.DV\] family.*Did you mean 'mctmm'"),
        ('"mctmm"', "mctmm", "line 12"),
        ("slope = -1", 'slope = "-1"', r"\[parameters\] slope.*not a number"),
        ("slope = -1", "slope = nan", r"\[parameters\] slope.*finite"),
        ("slope = -1", "slope = { lower = 0 }", "needs an initial value"),
        ("slope = -1", "slope = -1\nalpha1 = 0", "no expression uses it.*Did you mean 'alpha_1'"),
        ("slope = -1", "slope = -1\nb_2 = 1", r"b_2: this parameter must lie between -inf and 0"),
        ("slope = -1", "slope = -1\nb_3 = -1", "no such level"),
        ("slope = -1", "slope = -1\nmet = 0", "between 0 and inf"),
        ("slope = -1", "slope = -1\neta = 1", "also declared"),
        ("value = 100", "value = -1", r"ed50: the value -1 is outside"),
        ("{ sd = 0.5 }", "0.5", r"\[random\] eta: this must be a table"),
        ("sd = 0.5", "sd = -1", r"\[random\] eta sd"),
        ("[0, 1, 2]", "[0, 1, 1]", "listed twice"),
        ("[0, 1, 2]", str(list(range(31))), "2 to 30 levels"),
        ("[0, 1, 2]", '[0, 1, 2]\nfirst = "stedy"', "neither a rule"),
        ("[0, 1, 2]", "[0, 1, 2]\nfirst_interval = 1", "no use"),
        ("eta + response", "eta + response + prev", "which a first score lacks"),
        ("ARM == 1", "ARM == 7", r"\[data\] filter: no row"),
        ("[outcome.DV]", "[outcome]", "named for the score column"),
    ],
)
def test_evaluate_reports_file_location_and_hint_of_model_error(tmp_path, original, replacement, message):
    model_path = tmp_path / "m.toml"
    model_path.write_text(MODEL_TEXT.replace(original, replacement))
    with pytest.raises(InputError, match=rf"m\.toml, .*{message}"):
        ordmark.evaluate(model_path, simulate_mctmm_data())
