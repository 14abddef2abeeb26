"""The commands that simulate: paths, predictions, checks, reports and trials."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import ordmark
from ordmark.cli.common import (
    ExportDirectoryOption,
    FigureFormatOption,
    JsonOption,
    ModelArgument,
    OverwriteOption,
    SchedulerOption,
    app,
    parse_assignments,
    parse_number_list,
    print_result,
)

DesignArgument = Annotated[
    Path | None, Argument(metavar="DATA", help="A data file, or a design in TOML. A fit has its own.")
]
FitDirectoriesArgument = Annotated[
    list[Path], Argument(metavar="DIR...", help="A saved fit, and any others to show beside it.")
]
ReplicatesOption = Annotated[int, Option(help="How many studies to simulate.")]
SeedOption = Annotated[int, Option(help="The random seed.")]
BaselineOption = Annotated[str | None, Option(help="The weight of each level for first scores, as in 0.8,0.2,0.")]
DrawsFromOption = Annotated[Path | None, Option(metavar="DIR", help="A bootstrap or SIR to draw parameters from.")]
StratifyByOption = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="A column to stratify by. May be repeated.")
]
BinColumnOption = Annotated[
    str | None, Option(metavar="COLUMN", help="A column or state to bin the scores by, instead of time.")
]
BinsOption = Annotated[str | None, Option(help="The number of bins, or their edges, as in 7,28,56.")]
FollowUpOption = Annotated[str | None, Option(help="replayed, or simulated (the default if the model has exits).")]
DoseRulesOption = Annotated[
    Path | None, Option(metavar="SCENARIO", help="A scenario whose dose rules replace the observed doses.")
]
OneStepAheadOption = Annotated[
    bool | None,
    Option(
        "--one-step-ahead/--whole-paths",
        help="Draw each score given the observed history. That is the default if doses reacted to the scores.",
    ),
]
LabelsOption = Annotated[list[str] | None, Option(metavar="NAME=TEXT", help="For the figures, as in TIME=Days.")]


@app.command()
def simulate(
    model: ModelArgument,
    out: Annotated[Path, Option(metavar="FILE", help="A CSV or Parquet file.")],
    data: DesignArgument = None,
    replicates: ReplicatesOption = 1,
    seed: SeedOption = 0,
    uncertainty: Annotated[bool, Option("--uncertainty", help="Draw a fit's parameters for each replicate.")] = False,
    draws_from: DrawsFromOption = None,
    baseline: BaselineOption = None,
    covariates: Annotated[bool, Option("--covariates", help="Keep the design's other rows and columns.")] = False,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Draw score paths from a model or a fit."""
    ordmark.simulate(
        model,
        data,
        replicates=replicates,
        seed=seed,
        uncertainty=uncertainty,
        draws_from=draws_from,
        covariates=covariates,
        baseline=parse_number_list(baseline, "--baseline"),
        out=out,
        overwrite=overwrite,
    )
    print(json.dumps({"out": str(out), "replicates": replicates, "seed": seed}) if as_json else f"Wrote {out}")


@app.command()
def predict(
    model: ModelArgument,
    data: DesignArgument = None,
    outcome: Annotated[str | None, Option(help="The outcome to predict, if there are several.")] = None,
    population: Annotated[bool, Option("--population", help="Average over the random effects.")] = False,
    subject: Annotated[str | None, Option(metavar="ID", help="One subject, given its scores.")] = None,
    until: Annotated[float | None, Option(help="Predict up to this time. For a subject, that is a forecast.")] = None,
    baseline: BaselineOption = None,
    draws: Annotated[int, Option(help="The number of parameter draws for the intervals: 40 or more.")] = 200,
    draws_from: DrawsFromOption = None,
    seed: SeedOption = 0,
    out: ExportDirectoryOption = None,
    format: FigureFormatOption = "png",
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Give the probability of each score over time, the steady state, and durations."""
    result = ordmark.predict(
        model,
        data,
        outcome=outcome,
        population=population,
        subject=subject,
        until=until,
        baseline=parse_number_list(baseline, "--baseline"),
        draws=draws,
        draws_from=draws_from,
        seed=seed,
    )
    if out:
        result.export(out, format=format, overwrite=overwrite)
    print_result(result, as_json)


@app.command()
def check(
    directories: FitDirectoriesArgument,
    data: Annotated[Path | None, Option(help="Other data to check against. A model file needs them.")] = None,
    replicates: ReplicatesOption = 200,
    seed: SeedOption = 0,
    by: StratifyByOption = None,
    against: BinColumnOption = None,
    bins: BinsOption = None,
    follow_up: FollowUpOption = None,
    rules: DoseRulesOption = None,
    one_step_ahead: OneStepAheadOption = None,
    label: LabelsOption = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="For the tables and figures; DIR/checks by default.")
    ] = None,
    format: FigureFormatOption = "png",
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Compare a fit's data with replicates that it simulates."""
    options = _build_check_options(replicates, seed, by, against, bins, follow_up, rules, one_step_ahead, label)
    result = ordmark.check(list(directories), data, **options)
    if out is None and directories[0].is_dir():
        out = directories[0] / "checks"
        overwrite = True  # the checks inside a saved fit can always be made again
    if out is not None:
        result.export(out, format=format, overwrite=overwrite)
        print(f"Tables and figures are in {out}", file=sys.stderr)
    print_result(result, as_json)


@app.command()
def report(
    directories: FitDirectoriesArgument,
    replicates: ReplicatesOption = 200,
    seed: SeedOption = 0,
    by: StratifyByOption = None,
    against: BinColumnOption = None,
    bins: BinsOption = None,
    follow_up: FollowUpOption = None,
    rules: DoseRulesOption = None,
    one_step_ahead: OneStepAheadOption = None,
    label: LabelsOption = None,
    out: Annotated[Path | None, Option(metavar="FILE.html", help="DIR/report.html by default.")] = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write one HTML file with a fit's model, estimates and checks."""
    options = _build_check_options(replicates, seed, by, against, bins, follow_up, rules, one_step_ahead, label)
    path = ordmark.report(*directories, out=out, overwrite=overwrite, **options)
    print(json.dumps({"report": str(path)}) if as_json else f"Wrote {path}")


@app.command()
def trial(
    scenario: Annotated[Path, Argument(metavar="SCENARIO", help="A scenario file.")],
    model: Annotated[Path | None, Option(help="A model file or a saved fit, in place of the scenario's.")] = None,
    draws_from: DrawsFromOption = None,
    scheduler: SchedulerOption = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write the report, tables, figures and dosing here.")
    ] = None,
    format: FigureFormatOption = "png",
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Compare regimens in simulated trials, with dose holds and reductions."""
    result = ordmark.trial(
        scenario, model, draws_from=draws_from, scheduler=scheduler, out=out, format=format, overwrite=overwrite
    )
    print_result(result, as_json)
    if out:
        print(f"The report is {out / 'trial.html'}", file=sys.stderr)


def _build_check_options(
    replicates: int,
    seed: int,
    by: list[str] | None,
    against: str | None,
    bins: str | None,
    follow_up: str | None,
    rules: Path | None,
    one_step_ahead: bool | None,
    label: list[str] | None,
) -> dict[str, Any]:
    """Return the options that ``check`` and ``report`` share, as keyword arguments of the Python functions."""
    count_or_edges = int(bins) if bins and bins.isdecimal() else parse_number_list(bins, "--bins")
    return {
        "replicates": replicates,
        "seed": seed,
        "by": by or (),
        "against": against,
        "bins": count_or_edges,
        "follow_up": follow_up,
        "rules": rules,
        "one_step_ahead": one_step_ahead,
        "labels": parse_assignments(label),
    }
