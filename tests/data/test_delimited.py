"""A delimited file gives the same result in every common dialect, or an error that names the line."""

import pandas as pd
import pytest
from input_tables import (
    DATA,
    evaluate_text,
)
from studies import evaluate_ofv, make_mctmm_model

import ordmark

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")

CLEAN_TEXT = DATA.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CLEAN_TEXT.split("\n", 1)
TEXT_VARIANTS = {
    "tabs": CLEAN_TEXT.replace(",", "\t"),
    "spaces": " " + CLEAN_TEXT.replace(",", "   ").replace("\n", "\n "),
    "padded": CLEAN_TEXT.replace(",", " , "),
    "semicolons": CLEAN_TEXT.replace(",", ";"),
    "decimal commas": CLEAN_TEXT.replace(",", ";").replace(".", ","),
    "quoted decimal commas": DATA.to_csv(index=False, decimal=","),
    "lower case": CLEAN_TEXT.lower(),
    "windows": CLEAN_TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN_TEXT.replace("\n", "\r"),
    "utf-16": CLEAN_TEXT.encode("utf-16"),
    "cp1252 title": f"Étude: DV by ID and TIME\n\n{CLEAN_TEXT}".encode("cp1252"),
    "empty rows": CLEAN_TEXT.replace("\n", "\n,,,,\n\n"),
    "trailing separators": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "commented header": f"# a study\n#{CLEAN_TEXT}# 1,99,2,0,0\n",
    "nonmem table": f"TABLE NO.  1\n{CLEAN_TEXT}".replace("\n4,", f"\nTABLE NO.  1\n{HEADER}\n4,", 1).replace(",", " "),
    "C column": f"C,{HEADER}\nC,1,0,2,0,0\n" + "".join(f".,{line}\n" for line in BODY.splitlines()),
    "fortran": DATA.to_csv(index=False, float_format="%.4e").replace("e+", "D+").replace("e-", "D-"),
    "sorted by visit": DATA.sort_values("TIME").to_csv(index=False),
    "text IDs": DATA.assign(ID=DATA["ID"].map(lambda subject: "0" * subject + "1")).to_csv(index=False),
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_read_delimited_accepts_common_dialects(tmp_path, variant):
    result = evaluate_text(TEXT_VARIANTS[variant], tmp_path)
    assert result.ofv == pytest.approx(evaluate_ofv(make_mctmm_model(), DATA), abs=1e-9)
    assert (result.n_subjects, result.n_observations) == (6, 48)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,0,0,0\n\n1,1,dead,0\n1,2,1,0", r"line 4, subject 1: DV = 'dead' is not on the scale"),
        ("1,0,0,0\n1,1,7,0", r"line 3, subject 1: DV = '7' is not on the scale"),
        ("1,0,0,0\n1,1,1,0\n1,0.9,1,0", r"lines 3 and 4, subject 1: TIME goes back from 1 to 0.9"),
        ("1,0,0,0\n1,1,1,0\n2,0,1,0\n1,0,1,0", r"lines 3 and 5, subject 1: .*one subject.*two subjects"),
        ("1,1,0,0\n1,1,1,0", r"lines 2 and 3, subject 1: there are two different scores at time 1"),
        ("1,0,0,0\n1,1,1,.", r"line 3, subject 1: X is missing"),
        ("1,0,0,0\n1,1,1,high", r"line 3, subject 1: X = 'high' is not a finite number"),
        ("1,0,0,0\n1,1,1,inf", r"line 3, subject 1: X = 'inf'"),
        ("1,0,0,0\n1,,1,0", r"line 3, subject 1: TIME is missing"),
        ("1,0,0,0\n,1,1,0", r"line 3: ID is missing"),
        ("1,0,0,0\n1,1,1,0,5", r"line 3: the row has more cells"),
        ("1,0,0,0\n1,1,1,0,5,5,5", r"line 3: the row has more cells"),
        ("1,0,0,0,5,5,5\n1,1,1,0", r"line 2: the row has more cells"),
        ('1,0,0,0\n1,1,1,"0\n1,2,1,0', r"line 3: a quotation mark"),
        ('1,0,0,"1,234"\n1,1,1,0', r"line 2: X = '1,234' could be a decimal or thousands"),
        ("", "no rows of data"),
    ],
)
def test_evaluate_names_line_of_invalid_row(tmp_path, rows, message):
    with pytest.raises(ordmark.InputError, match=rf"data\.csv.*{message}"):
        evaluate_text(f"ID,TIME,DV,X\n{rows}\n", tmp_path, make_mctmm_model(levels=[0, 1, 2]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (b"PK\x03\x04\x00\x00\x00\x08\x00\xff\xfe\x81", "not a text file"),
        ("SUBJ,TIME,DV,X\n1,0,0,0", r"no column 'ID'.*\[data\] id"),
        ("ID,TIME,DV,X,X\n1,0,0,0,1\n1,1,2,0,1", "could be any of the columns"),
        ("ID TIME X DV\n1 0 0 0\n1 1 2", "line 3.*fewer cells"),
        ("ID,TIME,DV,X,MDV\n1,0,0,0,0\n1,1,.,0,0", "line 3.*though MDV is 0"),
        ("ID,TIME,DV,X,DVID\n1,0,0,0,1\n1,1,2,0,2", "dvid = 2"),
        ("ID,TIME,DV,X\n1,0,0,0\n1,1,1,0\n1,2,-99,0", "line 4.*'-99' makes a scale"),
        ("ID;TIME;DV;X\n1;0,5;0;1.000\n1;1;2;500", "line 2.*thousands"),
    ],
)
def test_evaluate_rejects_invalid_file(tmp_path, content, message):
    with pytest.raises(ordmark.InputError, match=message):
        evaluate_text(content, tmp_path)


def test_read_delimited_rejects_short_row_among_complete_rows(tmp_path):
    with pytest.raises(ordmark.InputError, match=r"line 50.*fewer cells"):
        evaluate_text(f"{CLEAN_TEXT}6,99,1,0\n", tmp_path)


@pytest.mark.parametrize(("decimal", "value"), [(",", 1.234), (".", 1234)])
def test_decimal_key_resolves_ambiguous_number(tmp_path, decimal, value):
    model = make_mctmm_model("slope * X / 1000", data={"decimal": decimal})
    expected = evaluate_ofv(model, pd.DataFrame({"ID": 1, "TIME": [0, 1], "DV": [0, 2], "X": [value, 0]}))
    assert evaluate_text("ID;TIME;DV;X\n1;0;0;1,234\n1;1;2;0", tmp_path, model).ofv == expected


def test_fit_with_decimal_commas_is_saved_and_refitted(tmp_path):
    (tmp_path / "d.csv").write_text(TEXT_VARIANTS["decimal commas"])
    fit = ordmark.fit(make_mctmm_model(data={"decimal": ",", "filter": "ID > 1"}), tmp_path / "d.csv")
    fit.save(tmp_path / "fit")
    assert evaluate_ofv(tmp_path / "fit/fitted.toml", tmp_path / "fit/data.csv") == pytest.approx(fit.ofv)
    assert ordmark.fit(tmp_path / "fit").account == fit.account
