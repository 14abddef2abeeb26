"""Date formats and clock times in a text file."""

import pandas as pd
import pytest
from input_tables import (
    DATA,
    evaluate_text,
)
from studies import evaluate_ofv, make_mctmm_model

import ordmark

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")

DAILY_DATA = DATA.assign(TIME=DATA.groupby("ID").cumcount() ** 2)


@pytest.mark.parametrize(
    "date_format", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d%b%Y", "%b %d, %Y", "%Y%m%d"]
)
def test_read_dates_recognizes_common_formats(tmp_path, date_format):
    dates = pd.Timestamp("2020-02-20") + pd.to_timedelta(DAILY_DATA["TIME"] + DAILY_DATA["ID"], "D")
    text = DAILY_DATA.assign(TIME=dates.dt.strftime(date_format)).to_csv(index=False)
    result = evaluate_text(text, tmp_path, make_mctmm_model(data={"time_unit": "days"}))
    assert result.ofv == pytest.approx(evaluate_ofv(make_mctmm_model(), DAILY_DATA), abs=1e-9)
    with pytest.raises(ordmark.InputError, match="time_unit"):
        evaluate_text(text, tmp_path)


def test_read_dates_requires_format_for_ambiguous_day_and_month(tmp_path):
    text = "ID,TIME,DV,X\n1,01/02/2024,0,0\n1,01/03/2024,2,0"
    with pytest.raises(ordmark.InputError, match=r"line 2.*the day or the month first"):
        evaluate_text(text, tmp_path, make_mctmm_model(data={"time_unit": "days"}))
    for date_format, day_count in (("%d/%m/%Y", 29), ("%m/%d/%Y", 1)):
        expected = evaluate_text(f"ID,TIME,DV,X\n1,0,0,0\n1,{day_count},2,0", tmp_path)
        model = make_mctmm_model(data={"time_unit": "days", "date_format": date_format})
        assert evaluate_text(text, tmp_path, model).ofv == expected.ofv


def test_read_times_adds_clock_time_to_date(tmp_path):
    text = "ID,DATE,TIME,DV,X\n1,2024-02-28,23:30,0,0\n1,2024-02-29,1:00,2,0"
    expected = evaluate_text("ID,TIME,DV,X\n1,0,0,0\n1,1.5,2,0", tmp_path)
    assert evaluate_text(text, tmp_path, make_mctmm_model(data={"time_unit": "hours"})).ofv == expected.ofv
