"""Encodings, decimal marks, and the tables that NONMEM and R write."""

import pytest
from input_tables import (
    DATA,
    LOGISTIC_PARAMETERS,
    compute_logistic_ofv,
    fit_at_initial_values,
    load_reference_model,
    make_logistic_model,
    make_rows,
    read_subject_ids,
    write_source,
    write_text,
)
from studies import evaluate_ofv, make_mctmm_model

import ordmark
from ordmark.fits.loading import prepare_problem


def test_replicate_is_read_with_the_keys_of_its_source(tmp_path):
    path = write_text("ID;DV;X;SITE\n1;-;1,225;été\n2;+;2,125;-ve\n", tmp_path, "cp850")
    data = {"decimal": ",", "encoding": "cp850"}
    model = make_mctmm_model(
        "slope * X * (SITE == 'été')", LOGISTIC_PARAMETERS, data=data, family="po", levels=["-", "+"]
    )
    ordmark.simulate(model, path, covariates=True, out=tmp_path / "replicate.csv")
    result = fit_at_initial_values(model, tmp_path / "replicate.csv")
    assert result.data["SITE"].tolist() == ["été", "-ve"]
    assert result.ofv == compute_logistic_ofv(result.data["DV"] == "+", [1.225, 0])


def test_normalize_decimals_keeps_column_of_decimal_points(tmp_path):
    path = write_text("ID;DV;X;Y\n1;0;1.225;0,5\n2;1;0.5;1,5\n", tmp_path)
    model = make_logistic_model("slope * X", decimal=",")
    assert evaluate_ofv(model, path) == compute_logistic_ofv([0, 1], [1.225, 0.5])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_load_model_reads_utf8(tmp_path, encoding):
    text = make_logistic_model("0", filter="AGE != '≥65'").to_toml()
    (tmp_path / "model.toml").write_text(text, encoding)
    source = write_source(make_rows(AGE=["<65", "≥65", "<65"] * 10), "csv", tmp_path)
    assert len(prepare_problem(tmp_path / "model.toml", source).subject_ids) == 20


def test_load_model_rejects_other_encoding(tmp_path):
    (tmp_path / "model.toml").write_text("\n# été\n", "cp1252")
    with pytest.raises(ordmark.InputError, match="line 2: the text is not UTF-8"):
        ordmark.load_model(tmp_path / "model.toml")


@pytest.mark.parametrize(
    ("encoding", "declared_encoding", "label"),
    [
        *((encoding, None, "été") for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        ("utf-8", None, "≥65"),
        ("cp1250", "cp1250", "Łódź"),
        ("utf-16-le", "utf-16-le", "été"),
    ],
)
def test_decode_data_reads_detected_or_declared_encoding(tmp_path, encoding, declared_encoding, label):
    path = write_text(make_rows(SITE=[label] * 300).to_csv(index=False), tmp_path, encoding)
    assert len(read_subject_ids(path, encoding=declared_encoding, filter=f"SITE == '{label}'")) == 300


@pytest.mark.parametrize("declared_encoding", ["utf-8", "no such codec", "hex"])
def test_decode_data_rejects_wrong_encoding(tmp_path, declared_encoding):
    with pytest.raises(ordmark.InputError, match=r"Correct \[data\] encoding"):
        prepare_problem(
            make_logistic_model("0", encoding=declared_encoding), write_text("ID,DV\né,1\n", tmp_path, "cp1252")
        )


def test_read_table_accepts_nonmem_table_with_repeated_dv_and_float_ids(tmp_path):
    table = DATA[["ID", "TIME", "DV", "X", "DV"]].astype(float).to_csv(sep=" ", index=False, float_format="%.4E")
    fit = fit_at_initial_values(make_mctmm_model(), write_text(f"TABLE NO.  1\n{table}", tmp_path))
    assert fit.ofv == pytest.approx(evaluate_ofv(make_mctmm_model(), DATA))
    assert fit.subjects.index.tolist() == list("123456")


def test_read_table_accepts_reference_nonmem_table(shared):
    directory = shared / "faults/nonmem_table"
    assert prepare_problem(load_reference_model(directory), directory / "sdtab").subject_ids == ["1", "2", "11"]


@pytest.mark.parametrize("separator", [" ", "\t", ","])
def test_read_delimited_skips_r_row_names(tmp_path, separator):
    header, rows = DATA.set_axis(map(str, DATA.index + 1)).to_csv(sep=separator, quoting=2).split("\n", 1)
    for first_line in (header, header.removeprefix(f'""{separator}')):  # write.csv and write.table
        path = write_text(f"{first_line}\n{rows}", tmp_path)
        assert evaluate_ofv(make_mctmm_model(), path) == pytest.approx(evaluate_ofv(make_mctmm_model(), DATA))
