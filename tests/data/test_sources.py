"""Data frames, and the binary files of statistical packages."""

import os
import sys

import pandas as pd
import polars
import pyreadstat
import pytest
import rdata
from input_tables import (
    DATA,
    fit_at_initial_values,
    make_rows,
    read_subject_ids,
    read_times,
    write_source,
)
from studies import evaluate_ofv, make_mctmm_model

import ordmark
from ordmark.fits.loading import prepare_problem

FILE_WRITERS = {
    "d.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2),
    "d.parquet": lambda frame, path: frame.to_parquet(path),
    "d.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "d.xpt": lambda frame, path: pyreadstat.write_xport(frame, path),
}
BINARY_WRITERS = {
    "data.dta": lambda frame, path: pyreadstat.write_dta(frame, path),
    "data.sav": lambda frame, path: pyreadstat.write_sav(frame, path),
    "data.rds": lambda frame, path: rdata.write_rds(path, frame),
    "data.RData": lambda frame, path: rdata.write_rda(path, {"study": frame, "seed": 1}),
}
# From R's saveRDS(ascii = TRUE), with spaces for line breaks. TIME is a Date, SINCE a difftime and AT a POSIXct.
RDS_WITH_TIMES = """
A 2 263681 131840 787 5 14 2 1 1 13 2 0 1 782 2 18687 18694 1026 1 262153 5 class 16 1 262153 4 Date 254 782 2 1 2
1026 511 16 1 262153 8 difftime 1026 1 262153 5 units 16 1 262153 5 weeks 254 782 2 1614556800 1615161600 1026 511 16
2 262153 7 POSIXct 262153 6 POSIXt 1026 1 262153 5 tzone 16 1 262153 3 UTC 254 1026 1 262153 5 names 16 5 262153 2 ID
262153 2 DV 262153 4 TIME 262153 5 SINCE 262153 2 AT 1026 511 16 1 262153 10 data.frame 1026 1 262153 9 row.names 13 2
NA -2 254
"""


@pytest.mark.usefixtures("unoptimized_compilation")
def test_read_table_does_not_modify_frame():
    frame = DATA.set_index("ID")
    before = frame.copy()
    assert evaluate_ofv(make_mctmm_model(), frame) == evaluate_ofv(make_mctmm_model(), DATA)
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.usefixtures("unoptimized_compilation")
def test_read_table_accepts_polars_frame():
    assert evaluate_ofv(make_mctmm_model(), polars.from_pandas(DATA)) == evaluate_ofv(make_mctmm_model(), DATA)


def test_require_column_explains_wide_format():
    with pytest.raises(ordmark.InputError, match=r"WEEK0, WEEK4 are one column per visit.*reshape"):
        prepare_problem(make_mctmm_model(), pd.DataFrame({"ID": [1, 2], "WEEK0": [0, 1], "WEEK4": [1, 2]}))


@pytest.mark.usefixtures("unoptimized_compilation")
@pytest.mark.parametrize("file_name", FILE_WRITERS)
def test_read_table_accepts_format_and_rejects_truncated_file(tmp_path, file_name):
    path = tmp_path / file_name
    FILE_WRITERS[file_name](DATA, path)
    assert evaluate_ofv(make_mctmm_model(), path) == pytest.approx(evaluate_ofv(make_mctmm_model(), DATA), abs=1e-9)
    path.write_bytes(path.read_bytes()[:70])
    with pytest.raises(ordmark.InputError, match=f"Cannot read .*{file_name}"):
        evaluate_ofv(make_mctmm_model(), path)


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems require Unicode names")
@pytest.mark.parametrize("source_format", ["csv", "xlsx", "parquet"])
def test_fit_of_latin1_file_name_is_saved(tmp_path, source_format):
    path = write_source(DATA, source_format, tmp_path).rename(
        tmp_path / os.fsdecode(b"\xe9tude." + source_format.encode())
    )
    fit_at_initial_values(make_mctmm_model(), path).save(tmp_path / "fit")
    assert rf"\xe9tude.{source_format}" in ordmark.load(tmp_path / "fit").account.source


@pytest.mark.parametrize("file_name", BINARY_WRITERS)
def test_read_table_accepts_statistical_package_file(tmp_path, file_name):
    BINARY_WRITERS[file_name](DATA.astype(float), tmp_path / file_name)
    assert evaluate_ofv(make_mctmm_model(), tmp_path / file_name) == pytest.approx(
        evaluate_ofv(make_mctmm_model(), DATA)
    )
    (tmp_path / file_name).write_text("ID,TIME,DV\n")
    with pytest.raises(ordmark.InputError, match=f"Cannot read .*{file_name}"):
        prepare_problem(make_mctmm_model(), tmp_path / file_name)


@pytest.mark.parametrize("column", ["TIME", "SINCE", "AT"])
def test_read_r_file_keeps_units_of_time_classes(tmp_path, column):
    (tmp_path / "data.rds").write_text("\n".join(RDS_WITH_TIMES.split()) + "\n")
    assert read_times(tmp_path / "data.rds", time=column, time_unit="hours") == [0, 168]


def test_read_r_file_rejects_two_data_frames(tmp_path):
    rdata.write_rda(tmp_path / "data.RData", {"pilot": DATA.astype(float), "main": DATA.astype(float)})
    with pytest.raises(ordmark.InputError, match="the data frames pilot, main"):
        prepare_problem(make_mctmm_model(), tmp_path / "data.RData")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_read_xport_decodes_text(tmp_path, encoding):
    path = tmp_path / "data.xpt"
    pyreadstat.write_xport(make_rows(SITE=["XXXXX", "other"]), path, column_labels=["", "", "XXXXX"])
    path.write_bytes(path.read_bytes().replace(b"XXXXX", "été".encode(encoding).ljust(5)))
    assert read_subject_ids(path, filter="SITE == 'été'") == ["1"]
