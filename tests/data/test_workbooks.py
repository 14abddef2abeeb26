"""Workbooks: durations, error cells, decimal marks and the choice of sheet."""

import datetime

import openpyxl
import pandas as pd
import pytest
from input_tables import (
    DATA,
    compute_logistic_ofv,
    fit_at_initial_values,
    make_logistic_model,
)
from studies import evaluate_ofv, make_mctmm_model

import ordmark
from ordmark.fits.loading import prepare_problem


def write_workbook(rows, directory):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(directory / "data.xlsx")
    return directory / "data.xlsx"


def test_read_workbook_converts_durations_to_elapsed_time(tmp_path):
    durations = [datetime.timedelta(hours=hours) for hours in (8, 24, 32.25)]
    path = write_workbook([["ID", "TIME", "DV"], *zip([1, 1, 1], durations, [0, 1, 1], strict=True)], tmp_path)
    model = make_mctmm_model("0", {"alpha_1": 0, "met": 20}, data={"time_unit": "hours"}, first="condition")
    fit = fit_at_initial_values(model, path)
    assert fit.ofv == pytest.approx(2.94979, abs=1e-5)
    fit.save(tmp_path / "fit")
    assert evaluate_ofv(tmp_path / "fit", None) == pytest.approx(fit.ofv)


@pytest.mark.parametrize("column", ["ID", "DV", "X", "ARM", "NOTE"])
def test_prepare_rejects_error_cell_in_used_column(tmp_path, column):
    row = {"ID": 1, "DV": 0, "X": 1, "ARM": "a", "NOTE": "b", "UNUSED": "#DIV/0!"}
    path = write_workbook([list(row), list(row.values()), list((row | {column: "#REF!"}).values())], tmp_path)
    with pytest.raises(ordmark.InputError, match=f"line 3.*{column} = '#REF!'"):
        prepare_problem(make_logistic_model("slope * X * (ARM == 'a')", filter="NOTE != 'c'"), path)


def test_decimal_comma_applies_to_text_cells_only(tmp_path):
    path = write_workbook([["ID", "DV", "X"], [1, 0, 1.225], [2, 1, "2,5"], [3, 0, "1,125"]], tmp_path)
    model = make_logistic_model("slope * X", decimal=",")
    assert evaluate_ofv(model, path) == compute_logistic_ofv([0, 1, 0], [1.225, 2.5, 1.125])


@pytest.mark.usefixtures("unoptimized_compilation")
def test_read_workbook_requires_sheet_if_two_hold_data(tmp_path):
    path = tmp_path / "d.xlsx"
    with pd.ExcelWriter(path) as workbook:
        DATA[:8].to_excel(workbook, sheet_name="pilot", index=False)
        DATA.to_excel(workbook, sheet_name="main", index=False)
    with pytest.raises(ordmark.InputError, match="pilot, main all look like data"):
        evaluate_ofv(make_mctmm_model(), path)
    model = make_mctmm_model(data={"sheet": "main"})
    assert evaluate_ofv(model, path) == pytest.approx(evaluate_ofv(make_mctmm_model(), DATA))
