"""Any model or scenario is accepted or clearly rejected, and input over a limit is rejected before it uses memory."""

import subprocess
import sys
import tomllib
from contextlib import contextmanager

import pandas as pd
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st
from studies import EXAMPLES_DIRECTORY, simulate_mctmm_data

import ordmark
from ordmark.fits.loading import prepare_problem
from ordmark.spec.design import Regimen, Rules
from ordmark.tools.trial.tool import plan_trial

MODEL_TEXTS = {path.stem: path.read_text("utf-8") for path in sorted(EXAMPLES_DIRECTORY.glob("*.toml"))}
SCENARIO_TEXT = MODEL_TEXTS.pop("dose_rules").replace("horizon = 168", "horizon = 14")
COVARIATES = dict.fromkeys(["DOSE", "VEGFR3", "CL", "MRT", "IC50", "ACE"], 1.0)
DATA = simulate_mctmm_data(subject_count=4, visit_count=4).assign(nausea=lambda frame: frame["DV"], **COVARIATES)

MODEL_SECTIONS = (ordmark.Outcome, ordmark.Data, ordmark.Parameter, ordmark.RandomEffect, ordmark.State, ordmark.Model)
SCENARIO_SECTIONS = (ordmark.Scenario, Regimen, Rules)
KEYS = sorted({key for section in MODEL_SECTIONS + SCENARIO_SECTIONS for key in section.model_fields})
WORDS = ["", "DV", "X", "t", "prev", "eta", "met", "1/0", "all", "steady", "weibull", "tte", "ctmm", "sojourn", "count"]
NUMBERS = [0, 1, 2, 3, -1, 0.5, 1e-300, 1e300, 2**63 - 1, float("inf"), float("nan")]
VALUES = st.recursive(
    st.sampled_from([*WORDS, *NUMBERS, True, False]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS + WORDS), inner, max_size=2),
    max_leaves=4,
)


@st.composite
def mutate_toml(draw, texts):
    """Draw one of the valid ``texts``, with one value removed, replaced or added."""
    document = tomllib.loads(draw(st.sampled_from(texts)))
    table = document
    while table:
        key = draw(st.sampled_from(list(table)))
        if not isinstance(table[key], dict) or draw(st.integers(0, 5)) == 0:
            break
        table = table[key]
    mutation = draw(st.sampled_from(["remove", "replace", "replace", "add", "add"]))
    if mutation == "add":
        key = draw(st.sampled_from(KEYS))
    else:
        table.pop(key, None)
    if mutation != "remove":
        table[key] = draw(VALUES)
    return tomli_w.dumps(document)


@contextmanager
def allow_input_error():
    """Suppress an InputError whose message is a complete sentence. Any other exception fails the test."""
    try:
        yield
    except ordmark.InputError as error:
        assert str(error).endswith((".", "?", '"', ")")), error


@settings(max_examples=400)
@given(mutate_toml(list(MODEL_TEXTS.values())) | st.text("[]{}=.,\"'a1\n", max_size=30))
def test_prepare_problem_accepts_or_rejects_mutated_model(text):
    with allow_input_error():
        prepare_problem(ordmark.Model.from_toml(text), DATA)


@settings(max_examples=150)
@given(mutate_toml([SCENARIO_TEXT]))
def test_plan_trial_accepts_or_rejects_mutated_scenario(text):
    model = ordmark.Model.from_toml(MODEL_TEXTS["hand_foot"])
    with allow_input_error():
        plan_trial(ordmark.Scenario.from_toml(text), model, None, validate_exposure=False)


MINIMAL_MODEL = '[outcome.DV]\nfamily = "mctmm"\n'
DOSED_MODEL = f'[state]\nc = {{ derivative = "-c", cmt = 1 }}\n{MINIMAL_MODEL}effect = "c"'
MANY_RANDOM_EFFECTS = "[random]\n" + "".join(f"e{index} = {{}}\n" for index in range(5000))
ROWS = pd.DataFrame({"ID": 1, "TIME": [0, 1, 1e9], "DV": [None, 0, 1]})
# For each limit: the model, the data (None for too many rows), and a part of the expected message.
OVER_LIMIT_CASES = {
    "levels": (MINIMAL_MODEL, ROWS.assign(DV=[0, 1, 10**9]), "the limit is 30 levels"),
    "effects": (MANY_RANDOM_EFFECTS + MINIMAL_MODEL, ROWS, "at most 30"),
    "doses": (DOSED_MODEL, ROWS.assign(AMT=[1, 0, 0], II=[1, 0, 0], ADDL=[10**9, 0, 0]), "5,000,000"),
    "depth": (f'{MINIMAL_MODEL}effect = "{"-" * 5000}1"', ROWS, "150 deep"),
    "rows": (MINIMAL_MODEL, None, "20,000,000"),
}
MEMORY_LIMITED_CLI = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
import ordmark.cli
ordmark.cli.main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA limits memory only on Linux")
@pytest.mark.parametrize("limit", OVER_LIMIT_CASES)
def test_fit_command_rejects_input_over_limit_in_bounded_memory(tmp_path, limit):
    model_text, data, message = OVER_LIMIT_CASES[limit]
    (tmp_path / "m.toml").write_text(model_text)
    data_path = tmp_path / "d.csv"
    if data is None:
        data_path.write_text("ID,TIME,DV\n" + "1,1,1\n" * 20_000_100)
    else:
        data_path.write_text(data.to_csv())
    command = [sys.executable, "-c", MEMORY_LIMITED_CLI, "fit", "m.toml", "d.csv"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True)
    data_path.unlink()
    assert process.returncode == 2, process.stderr[-300:]
    assert message in process.stderr.decode()
