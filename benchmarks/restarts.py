"""Measure what each restart strategy gains, by fitting the stored hard studies without it.

    python benchmarks/restarts.py [--seeds 209,525] [--timeout 300]

Each study is fitted with every strategy. It is then fitted again without each strategy that lowered its OFV; leaving
out any other would repeat the same search. The loss is how much higher the OFV then ends.
"""

import argparse
import logging
from logging.handlers import BufferingHandler

from stress_studies import TIMEOUT_SECONDS, draw_study, interrupt_after, list_hard_seeds, load_hand_foot_study

from ordmark.estimation import restarts
from ordmark.estimation.fitting import fit_problem
from ordmark.fits.loading import prepare_problem
from ordmark.spec.method import Method


def fit_study(model, data, timeout, disabled_restarts=()):
    """Return the fit of ``model`` to ``data``, and the names of the strategies that lowered its OFV."""
    handler = BufferingHandler(capacity=10_000)
    restarts.logger.addHandler(handler)
    try:
        with interrupt_after(timeout):
            problem = prepare_problem(model, data)
            options = {"covariance": "information", "check_exact": False, "disabled_restarts": disabled_restarts}
            fit = fit_problem(problem, Method(), **options)
    finally:
        restarts.logger.removeHandler(handler)
    messages = [record.getMessage() for record in handler.buffer]
    return fit, [name for name in restarts.RESTART_NAMES if any(f"{name} lowered" in text for text in messages)]


def describe_loss(fit, model, data, timeout, name):
    """Return how much worse than ``fit`` the fit of ``model`` to ``data`` is without the strategy ``name``."""
    try:
        reduced_fit, _ = fit_study(model, data, timeout, disabled_restarts=[name])
    except KeyboardInterrupt:
        return "timed out"
    loss = f"{reduced_fit.ofv - fit.ofv:.3f}"
    if reduced_fit.converged == fit.converged:
        return loss
    return f"{loss}, converged" if reduced_fit.converged else f"{loss}, not converged"


def print_losses(label, model, data, timeout):
    """Print a row of the table for each strategy that lowered the OFV of ``model`` on ``data``."""
    try:
        fit, successful_names = fit_study(model, data, timeout)
    except KeyboardInterrupt:
        print(f"| {label} | timed out | | |", flush=True)
        return
    for name in successful_names:
        print(f"| {label} | {fit.ofv:.3f} | {name} | {describe_loss(fit, model, data, timeout, name)} |", flush=True)
    if not successful_names:
        print(f"| {label} | {fit.ofv:.3f} | | |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", help="separated by commas; by default the hard ones")
    parser.add_argument("--timeout", type=int, default=TIMEOUT_SECONDS, help="seconds for one fit")
    options = parser.parse_args()
    seeds = [int(seed) for seed in options.seeds.split(",")] if options.seeds else list_hard_seeds()
    restarts.logger.setLevel(logging.INFO)
    print("| Study | OFV | Without | Loss |\n|---|---|---|---|")
    for seed in seeds:
        study = draw_study(seed)
        print_losses(f"{seed}, {study.description['family']}", study.initial_model, study.data, options.timeout)
    if not options.seeds:
        print_losses("hand-foot, po", *load_hand_foot_study(), options.timeout)


if __name__ == "__main__":
    main()
