"""The OFV does not depend on the data's source, on its column names, or on the origin and unit of time."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from studies import TRUE_PARAMETERS, compute_subject_log_likelihood, evaluate_ofv, make_mctmm_model, simulate_mctmm_data

DATA = simulate_mctmm_data(subject_count=3, visit_count=4)
SECONDS_PER_UNIT = {"minutes": 60, "hours": 3600, "days": 86400, "weeks": 604800}


def compute_expected_ofv(rows, effect):
    """Return the OFV of ``rows`` from SciPy, as a `pytest.approx`. ``effect`` has a value for each row."""
    subjects = rows.assign(effect=effect).groupby("ID")
    total = sum(compute_subject_log_likelihood(subject, subject["effect"].to_numpy()) for _, subject in subjects)
    return pytest.approx(-2 * total, abs=1e-6)


def draw_column(values):
    """Return a strategy for a column of `DATA` whose cells are among ``values``."""
    return st.lists(st.sampled_from(values), min_size=len(DATA), max_size=len(DATA))


@pytest.mark.slow
@settings(max_examples=15)
@given(
    markers=draw_column([None, None, None, ".", "C", "C outlier", "# note"]),
    regions=draw_column(["NA", "EU", "C", "été", "≥65", "a, b", None]),
    missing_cells=draw_column(["value", "value", None, ".", "NA", "-99"]),
)
def test_ofv_is_the_same_from_every_source(tmp_path_factory, markers, regions, missing_cells):
    rows = DATA.assign(REGION=["NA", *regions[1:]])
    rows.insert(0, "FLAG", [None, *markers[1:]])
    is_known = np.array(missing_cells) == "value"
    rows["X"] = [str(value) if cell == "value" else cell for value, cell in zip(DATA["X"], missing_cells, strict=True)]
    is_kept = rows["FLAG"].isna() | (rows["FLAG"] == ".")
    effect = 0.8 * np.where(is_known, DATA["X"], 0.5) + (rows["REGION"] == "NA") - rows["REGION"].isna().astype(float)
    expected = compute_expected_ofv(DATA[is_kept], effect[is_kept])

    directory = tmp_path_factory.mktemp("sources")
    rows.to_csv(directory / "data.csv", index=False)
    rows.to_excel(directory / "data.xlsx", index=False)
    rows.to_parquet(directory / "data.parquet")
    formula = "slope * (0.5 if missing(X) else X) + (REGION == 'NA') - missing(REGION)"
    model = make_mctmm_model(formula, data={"missing": [-99]}, levels=[0, 1, 2])
    for source in (rows, *directory.iterdir()):
        assert evaluate_ofv(model, source) == expected


COLUMN_NAMES = st.sampled_from(
    ["STUDY", "ANTIBODY", "SEDATED", "UPDATE", "Body Weight", "CDT", "lambda", "Âge"]
) | st.from_regex(r"[A-Za-z][A-Za-z0-9_]{4,8}", fullmatch=True)


@pytest.mark.slow
@settings(max_examples=15)
@given(names=st.lists(COLUMN_NAMES, min_size=5, max_size=5, unique_by=str.casefold), order=st.permutations(range(5)))
def test_ofv_is_invariant_to_column_names_and_order(tmp_path_factory, names, order):
    id_column, time_column, score_column, covariate, _ = names
    path = tmp_path_factory.mktemp("names") / "data.csv"
    DATA.set_axis(names, axis="columns").iloc[:, order].to_csv(path, index=False)
    roles = {"id": id_column, "time": time_column, "time_unit": "days"}
    renamed_model = make_mctmm_model(f"slope * `{covariate}`", data=roles, column=score_column)
    assert evaluate_ofv(renamed_model, path) == compute_expected_ofv(DATA, 0.8 * DATA["X"])


@settings(max_examples=40)
@given(
    origin_minutes=st.integers(-(10**6), 10**6),
    unit=st.sampled_from(list(SECONDS_PER_UNIT)),
    form=st.sampled_from(["number", "timedelta", "datetime", "date and hours", "date and clock"]),
    is_file=st.booleans(),
)
def test_ofv_is_invariant_to_origin_and_unit_of_time(tmp_path_factory, origin_minutes, unit, form, is_file):
    seconds = (DATA["TIME"] * SECONDS_PER_UNIT["days"]).round() + 60 * origin_minutes
    durations = pd.to_timedelta(seconds, unit="s")
    instants = pd.Timestamp("2021-03-01") + durations
    hours = (instants - instants.dt.normalize()).dt.total_seconds() / 3600
    columns = {
        "number": {"TIME": seconds / SECONDS_PER_UNIT[unit]},
        "timedelta": {"TIME": durations},
        "datetime": {"TIME": instants},
        "date and hours": {"TIME": hours, "DATE": instants.dt.date},
        "date and clock": {"TIME": instants.dt.time, "DATE": instants.dt.date},
    }
    source = DATA.assign(**columns[form])
    if is_file:
        path = tmp_path_factory.mktemp("times") / "data.csv"
        source.to_csv(path, index=False)
        source = path
    rescaled_met = TRUE_PARAMETERS["met"] * SECONDS_PER_UNIT["days"] / SECONDS_PER_UNIT[unit]
    parameters = TRUE_PARAMETERS | {"met": rescaled_met}
    rescaled_model = make_mctmm_model(parameters=parameters, data={"time_unit": unit})
    assert evaluate_ofv(rescaled_model, source) == compute_expected_ofv(DATA, 0.8 * DATA["X"])
