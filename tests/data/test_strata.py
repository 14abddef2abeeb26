"""The order of strata, and the bins of a continuous variable."""

import numpy as np
import pandas as pd
import polars
import pytest
from input_tables import (
    make_logistic_model,
    make_rows,
    write_source,
)

import ordmark
from ordmark.data.strata import assign_bins, stratify_subjects
from ordmark.fits.loading import prepare_problem


@pytest.mark.parametrize("source_format", ["frame", "parquet", "polars"])
def test_stratify_subjects_follows_ordered_categorical(tmp_path, source_format):
    order = ["placebo", "low", "unused", "high"]
    doses = ["high", "placebo", "low", None]
    rows = make_rows(DOSE=pd.Categorical(doses, order, ordered=True))
    if source_format == "polars":
        source = polars.from_pandas(rows[["ID", "DV"]]).with_columns(
            DOSE=polars.Series(doses, dtype=polars.Enum(order))
        )
    else:
        source = write_source(rows, source_format, tmp_path)
    expected = ["DOSE = placebo", "DOSE = low", "DOSE = high"]
    records = prepare_problem(make_logistic_model("0"), source).records
    strata, labels = stratify_subjects(records, ["DOSE"])
    assert (strata.tolist(), labels) == ([2, 0, 1, 3], [*expected, "DOSE missing"])
    filled_records = prepare_problem(make_logistic_model("0", fill={"DOSE": "low"}), source).records
    strata, labels = stratify_subjects(filled_records, ["DOSE"])
    assert (strata.tolist(), labels) == ([2, 0, 1, 1], expected)


def test_assign_bins_accepts_numpy_integer():
    values = np.arange(80.0)
    assert np.bincount(assign_bins(values, values, np.int64(8))).tolist() == [10] * 8
    assert np.bincount(assign_bins(values, values, np.array([7.5]))).tolist() == [8, 72]
    with pytest.raises(ordmark.InputError, match="bins must be an integer"):
        assign_bins(values, values, 8.5)
