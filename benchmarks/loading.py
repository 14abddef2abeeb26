"""Time reading and validating a million rows, against pandas.read_csv.

python benchmarks/loading.py
"""

import argparse
import tempfile
import timeit
from pathlib import Path

import pandas as pd

import ordmark
from ordmark.fits.loading import prepare_problem

MIN_ROW_COUNT = 1_000_000
ID_OFFSET = 1000  # between copies of the study; above its largest ID
REPEAT_COUNT = 3


def measure_best_seconds(function):
    return min(timeit.repeat(function, number=1, repeat=REPEAT_COUNT))


def main():
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    model, study = ordmark.demo_study(seed=7)
    copy_count = MIN_ROW_COUNT // len(study) + 1
    records = pd.concat([study.assign(ID=study["ID"] + ID_OFFSET * index) for index in range(copy_count)])
    with tempfile.TemporaryDirectory() as directory:
        data_path = Path(directory, "rows.csv")
        records.to_csv(data_path, index=False)
        pandas_seconds = measure_best_seconds(lambda: pd.read_csv(data_path))
        ordmark_seconds = measure_best_seconds(lambda: prepare_problem(model, data_path))
    print(f"{len(records):,} rows: pandas.read_csv {pandas_seconds:.2f} s, ordmark {ordmark_seconds:.2f} s")


if __name__ == "__main__":
    main()
