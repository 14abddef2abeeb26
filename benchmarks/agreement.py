"""Agreement of the likelihood, simulate, predict and trial on random models.

    python benchmarks/agreement.py --first 0 --count 300 --jobs 2

Each seed is one case of tests/random_models.py, compared by tests/case_comparisons.py. A case disagrees if any
comparison does or raises an unexpected exception, and is otherwise rejected if any raises InputError. The exit status
is 1 unless every case agrees.
"""

import argparse
import multiprocessing
import os
import sys
import time
import traceback
from collections import Counter, defaultdict
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from case_comparisons import CaseResult, compare_case
from random_models import draw_case

CASES_PER_PROCESS = 25  # compiled executables stay in memory until their process ends
FAST_COMPILATION_FLAGS = (
    "--xla_cpu_use_fusion_emitters=false",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_llvm_disable_expensive_passes=true",
)
STATUSES = ("agreed", "rejected", "disagreed")


class SeedReport(NamedTuple):
    seed: int
    features: list[str]
    result: CaseResult
    elapsed_seconds: float

    @property
    def status(self):
        if self.result.disagreements:
            return "disagreed"
        return "rejected" if self.result.rejections else "agreed"


def run_seed(seed):
    """Return the `SeedReport` of ``seed``. An unexpected exception is recorded as a disagreement."""
    start_time = time.perf_counter()
    case = draw_case(seed)
    try:
        result = compare_case(case, seed)
    except Exception:
        result = CaseResult(disagreements={"exception": traceback.format_exc(limit=-3)})
    return SeedReport(seed, sorted(case.features), result, time.perf_counter() - start_time)


def print_summary(reports):
    """Print the counts of ``reports`` by comparison, by feature and by status, with every message."""
    print("\nComparisons that agreed")
    for name, count in sorted(Counter(name for report in reports for name in report.result.agreements).items()):
        print(f"  {name:32} {count:5}")

    print(f"\n{'Feature':34} {'cases':>5} {'agreed':>7}")
    for feature, count in sorted(Counter(feature for report in reports for feature in report.features).items()):
        agreed_count = sum(feature in report.features and report.status == "agreed" for report in reports)
        print(f"  {feature:32} {count:5} {agreed_count:7}")

    print("\nRejections")
    seeds_by_message = defaultdict(set)
    for report in reports:
        for message in report.result.rejections.values():
            seeds_by_message[message].add(report.seed)
    for message, seeds in seeds_by_message.items():
        print(f"  seeds {sorted(seeds)}: {message}")

    print("\nDisagreements")
    for report in reports:
        for name, message in report.result.disagreements.items():
            print(f"  seed {report.seed}, {name}: {message}")

    status_counts = Counter(report.status for report in reports)
    durations = [report.elapsed_seconds for report in reports]
    print("\n" + ", ".join(f"{status_counts[status]} {status}" for status in STATUSES))
    print(f"Seconds per case: mean {sum(durations) / len(durations):.1f}, maximum {max(durations):.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=20, help="the number of seeds")
    parser.add_argument("--jobs", type=int, default=1, help="the number of worker processes")
    options = parser.parse_args()
    if options.first < 0 or options.count < 1 or options.jobs < 1:
        parser.error("--first must be at least 0, and --count and --jobs at least 1")
    if version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it does not have
        os.environ.setdefault("XLA_FLAGS", " ".join(FAST_COMPILATION_FLAGS))
    reports = []
    with multiprocessing.get_context("spawn").Pool(options.jobs, maxtasksperchild=CASES_PER_PROCESS) as pool:
        for report in pool.imap(run_seed, range(options.first, options.first + options.count)):
            reports.append(report)
            failed_names = [*report.result.disagreements, *report.result.rejections]
            failures = f" [failed: {', '.join(failed_names)}]" if failed_names else ""
            description = "; ".join(report.features) + failures
            print(f"{report.seed:5} {report.status:9} {report.elapsed_seconds:5.1f} s  {description}", flush=True)
    print_summary(reports)
    return int(any(report.status != "agreed" for report in reports))


if __name__ == "__main__":
    sys.exit(main())
