"""Fit seeded random studies from default initial values, and again from the true values.

    python benchmarks/stress.py --studies 500

A fit is "beaten" if it claims convergence and the fit from the true values is better by over 0.1. A fit that takes
over five minutes on one core times out, and is counted apart. The studies are described in stress_studies.py.
"""

import argparse
import sys
import time
import traceback

import pandas as pd
from joblib import Parallel, delayed
from stress_studies import TIMEOUT_SECONDS, draw_study, interrupt_after

import ordmark
from ordmark.cores import limit_to_one_core

MAX_DELTA_OFV = 0.1


def fit_with_timeout(model, data):
    with interrupt_after(TIMEOUT_SECONDS):
        return ordmark.fit(model, data, progress=False)


def classify_fit(fit, delta_ofv):
    """Return the row of the table for ``fit``, whose OFV is ``delta_ofv`` above that from the true values."""
    if not fit.converged:
        return "stopped, naming the cause" if "search stopped" in str(fit.diagnoses) else "not converged, and said so"
    if delta_ofv > MAX_DELTA_OFV:
        return "beaten"
    if any(entry.status not in ("estimated", "fixed") for entry in fit.entries):
        return "converged, naming undetermined parameters"
    return "converged"


def run_study(seed):
    """Return the description of the study of ``seed``, with the result of fitting it."""
    with limit_to_one_core():
        description, initial_model, true_model, data = draw_study(seed)
        start_time = time.perf_counter()
        fit = None
        try:
            fit = fit_with_timeout(initial_model, data)
            seconds = time.perf_counter() - start_time
            delta_ofv = fit.ofv - fit_with_timeout(true_model, data).ofv
        except KeyboardInterrupt:
            return description | {"result": "timed out from the true values" if fit else "timed out"}
        except ordmark.InputError as error:
            return description | {"result": "rejected, with the cause", "detail": str(error)[:200]}
        except Exception:
            return description | {"result": "crashed", "detail": traceback.format_exc(-3)}
    detail = f"{delta_ofv:+.3f} from the fit from the true values"
    return description | {"result": classify_fit(fit, delta_ofv), "seconds": round(seconds, 1), "detail": detail}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--studies", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0, help="of the first study")
    options = parser.parse_args()
    tasks = (delayed(run_study)(seed) for seed in range(options.seed, options.seed + options.studies))
    rows = []
    for row in Parallel(n_jobs=-1, return_as="generator_unordered", batch_size=1)(tasks):
        rows.append(row)
        print(len(rows), *row.values(), file=sys.stderr, flush=True)
    table = pd.DataFrame(rows)
    print(pd.crosstab(table["result"], table["family"], margins=True).to_string())
    print(f"Seconds for a fit on one core: median {table['seconds'].median()}, longest {table['seconds'].max()}")


if __name__ == "__main__":
    main()
