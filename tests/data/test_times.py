"""A time column, with any date column beside it, becomes elapsed time."""

import pandas as pd
import pytest
from input_tables import (
    SOURCE_FORMATS,
    read_times,
    write_source,
)
from studies import evaluate_ofv, make_mctmm_model

import ordmark

DATED_ROWS = pd.DataFrame(
    {
        "ID": [1, 1, 1, 2, 2, 2],
        "DATE": ["2021-03-01", "2021-03-08", "2021-03-15", "2021-03-02", "2021-03-09", "2021-03-16"],
        "TIME": [8, 9.5, 10, 9, 9.25, 14],
        "DV": [0, 1, 1, 0, 0, 1],
    }
)
ELAPSED_HOURS = [0, 169.5, 338, 0, 168.25, 341]


@pytest.mark.parametrize("source_format", SOURCE_FORMATS)
def test_read_times_adds_decimal_hours_to_date(tmp_path, source_format):
    source = write_source(DATED_ROWS, source_format, tmp_path)
    assert read_times(source, time_unit="hours") == ELAPSED_HOURS
    assert read_times(source, covariates=["DATE"]) == DATED_ROWS["TIME"].tolist()
    with pytest.raises(ordmark.InputError, match='time_unit = "hours"'):
        read_times(source)
    model = make_mctmm_model("0", {"alpha_1": 0, "met": 100}, data={"time_unit": "hours"}, first="condition")
    assert evaluate_ofv(model, source) == pytest.approx(5.66099, abs=1e-5)


@pytest.mark.parametrize("data_keys", [{}, {"time_unit": "days"}])
@pytest.mark.parametrize("times", [[0, 7, 14, 0, 7, 14], [1, 8, 15, 1, 8, 15], [30, 37, 44, 2, 9, 16]])
def test_read_times_keeps_elapsed_time_beside_date(data_keys, times):
    assert read_times(DATED_ROWS.assign(TIME=times), **data_keys) == times


@pytest.mark.parametrize("column", ["STUDY", "ANTIBODY", "SEDATED"])
def test_read_times_ignores_column_whose_name_resembles_date(column):
    rows = DATED_ROWS.drop(columns="DATE").assign(**{column: [1, 2, 3, 1, 2, 3]})
    assert read_times(rows, time_unit="hours") == rows["TIME"].tolist()
    assert read_times(rows.assign(TIME=["8:00", "9:30", "10:00"] * 2), time_unit="hours") == [0, 1.5, 2] * 2


@pytest.mark.parametrize("column", ["DAT1", "COLLECTED"])
@pytest.mark.parametrize("times", [DATED_ROWS["TIME"], ["8:00", "9:30", "10:00", "9:00", "9:15", "14:00"]])
def test_read_times_requires_date_key_for_other_column_name(column, times):
    rows = DATED_ROWS.rename(columns={"DATE": column}).assign(TIME=times)
    with pytest.raises(ordmark.InputError, match=f'date = "{column}"'):
        read_times(rows, time_unit="hours")
    assert read_times(rows, time_unit="hours", date=column) == ELAPSED_HOURS


def test_read_times_rejects_decreasing_clock_time_without_day():
    rows = pd.DataFrame({"ID": 1, "ADY": [1, 2], "TIME": ["8:00", "7:30"], "DV": [0, 1]})
    with pytest.raises(ordmark.InputError, match=r"'7:30' is a clock time earlier.*\[data\] date"):
        read_times(rows, time_unit="hours")
    assert read_times(rows, time_unit="hours", date="ADY") == [0, 23.5]


def test_filter_reads_elapsed_time():
    assert read_times(DATED_ROWS, time_unit="hours", filter="TIME < 200") == [0, 169.5, 0, 168.25]
    with pytest.raises(ordmark.InputError, match="excludes the subject's earliest row"):
        read_times(DATED_ROWS, time_unit="hours", filter="TIME > 0")


def test_filter_reads_elapsed_time_within_each_occasion():
    crossover = DATED_ROWS.assign(PERIOD=DATED_ROWS["ID"], ID=1)
    assert read_times(crossover, time_unit="hours", occasion="PERIOD", filter="TIME < 170") == [0, 169.5, 0, 168.25]


@pytest.mark.parametrize("covariates", [False, True])
@pytest.mark.parametrize("data_keys", [{}, {"date": "DATE", "date_format": "%Y-%m-%d"}])
def test_replicate_of_dated_data_keeps_its_times(tmp_path, covariates, data_keys):
    data_keys = {"time_unit": "hours", **data_keys}
    model = make_mctmm_model("0", {"alpha_1": 0, "met": 100}, data=data_keys, first="condition")
    ordmark.simulate(model, DATED_ROWS, covariates=covariates, out=tmp_path / "replicate.csv")
    assert read_times(tmp_path / "replicate.csv", **data_keys) == ELAPSED_HOURS


@pytest.mark.parametrize("column", ["DAT1", "DAT2", "DAT3"])
def test_read_times_never_ignores_nonmem_date_column_beside_hours(column):
    rows = DATED_ROWS.rename(columns={"DATE": column})
    with pytest.raises(ordmark.InputError, match=f"beside {column}"):
        read_times(rows)
    assert read_times(rows, date=column, time_unit="hours") == ELAPSED_HOURS


def test_column_named_replicate_does_not_override_the_date_key():
    rows = DATED_ROWS.assign(TIME=[0, 9.5, 10, 0, 9.25, 14])
    rows.insert(0, "replicate", 1)
    assert read_times(rows, date="DATE", time_unit="hours") == [0, 177.5, 346, 0, 177.25, 350]
