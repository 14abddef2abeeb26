"""Regenerate the table of docs/validation.md.

python benchmarks/validation.py REFERENCE
"""

import argparse
from pathlib import Path

from cases import NONMEM_RUNS, R_CASES, fit_r_case, reproduce_nonmem_run
from markdown_tables import format_header, format_row

PAGE_PATH = Path(__file__).parent.parent / "docs/validation.md"
TABLE_MARKER = "<!-- The rest is written by benchmarks/validation.py. -->"
COLUMN_NAMES = ("Case", "Peer", "Peer's OFV", "Confirmed OFV", "ordmark", "Difference", "Worst SE")


def format_ofv_cells(confirmed_ofv, ofv):
    """Return the cells of ``confirmed_ofv``, of ordmark's ``ofv`` and of their difference."""
    return [f"{confirmed_ofv:.4f}", f"{ofv:.4f}", f"{ofv - confirmed_ofv:+.0e}"]


def compute_rows(reference_directory):
    """Run each reference case in ``reference_directory``, and yield its row of the table."""
    for name in R_CASES:
        case, fit, table = fit_r_case(reference_directory, name)
        # The peer's name and version may be followed by a remark.
        peer_name = case["peer"].split(":")[0].split(" gives")[0].replace("none", "a dense grid")
        peer_ofv = f"{case['peer_ofv']:.4f}" if "peer_ofv" in case else "-"
        max_se_difference = (table["our_se"] / table["se"] - 1).abs().max()
        yield format_row(name, peer_name, peer_ofv, *format_ofv_cells(case["ofv"], fit.ofv), f"{max_se_difference:.2%}")
    for name, run in NONMEM_RUNS.items():
        ofv = reproduce_nonmem_run(reference_directory, name).ofv
        yield format_row(name, "NONMEM", f"{run.nonmem_ofv:.4f}", *format_ofv_cells(run.confirmed_ofv, ofv), "-")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reference", type=Path, help="the directory of reference data")
    options = parser.parse_args()
    lines = [format_header(*COLUMN_NAMES)]
    for row in compute_rows(options.reference):
        print(row, flush=True)
        lines.append(row)
    introduction = PAGE_PATH.read_text("utf-8").split(TABLE_MARKER)[0]
    table = "\n".join(lines)
    PAGE_PATH.write_text(f"{introduction}{TABLE_MARKER}\n\n{table}\n", "utf-8")


if __name__ == "__main__":
    main()
