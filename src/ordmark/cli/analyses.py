"""The commands that make many fits."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import ordmark
from ordmark.cli.common import (
    FitDirectoryArgument,
    JsonOption,
    ModelArgument,
    OverwriteOption,
    SchedulerOption,
    app,
    parse_assignments,
    parse_number_list,
    print_result,
)
from ordmark.cli.simulations import BaselineOption, DesignArgument, ReplicatesOption, SeedOption, StratifyByOption
from ordmark.errors import InputError

if TYPE_CHECKING:
    from ordmark.output import Analysis

RunDirectoryOption = Annotated[
    Path | None, Option("--out", metavar="DIR", help="For finished tasks and the result; by default in the saved fit.")
]
AnalysisModelsOption = Annotated[
    list[Path] | None, Option(metavar="MODEL", help="A model to fit, if not MODEL. Repeat it for more.")
]
SubjectCountsOption = Annotated[str | None, Option(help="The sizes of study, in all arms together, as in 50,100,200.")]
RefitMethodOption = Annotated[str | None, Option("--method", help="By default a saved fit's own, or auto.")]
NodesOption = Annotated[int | None, Option(help="For quadrature: the nodes along each axis.")]


@app.command()
def profile(
    directory: FitDirectoryArgument,
    parameter: Annotated[str, Argument(metavar="PARAMETER", help="Its name, such as slope or 'sd(eta)'.")],
    values: Annotated[str | None, Option(help="Fix it at these values, as in --values=-2,0,2.")] = None,
    scheduler: SchedulerOption = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="For finished tasks, and then profile.csv.")] = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Profile the likelihood of one parameter."""
    profile_values = parse_number_list(values, "--values")
    result = ordmark.profile(
        directory, parameter, values=profile_values, scheduler=scheduler, out=out, overwrite=overwrite
    )
    print_result(result, as_json)


@app.command()
def bootstrap(
    directory: FitDirectoryArgument,
    samples: Annotated[int, Option(help="The number of samples. More can be added later.")] = 200,
    by: StratifyByOption = None,
    seed: SeedOption = 0,
    scheduler: SchedulerOption = None,
    out: RunDirectoryOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Fit again to subjects drawn with replacement."""
    result = ordmark.bootstrap(
        directory, samples=samples, by=by or (), seed=seed, scheduler=scheduler, out=out, overwrite=overwrite
    )
    _print_analysis(result, directory, out, as_json)


@app.command()
def sir(
    directory: FitDirectoryArgument,
    samples: Annotated[int, Option(help="The number of samples in each round.")] = 500,
    rounds: Annotated[int, Option(help="The number of rounds. More can be added later.")] = 3,
    seed: SeedOption = 0,
    scheduler: SchedulerOption = None,
    out: RunDirectoryOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Give the parameters' uncertainty by sampling importance resampling."""
    result = ordmark.sir(
        directory, samples=samples, rounds=rounds, seed=seed, scheduler=scheduler, out=out, overwrite=overwrite
    )
    _print_analysis(result, directory, out, as_json)


@app.command()
def search(
    directory: FitDirectoryArgument,
    covariate: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="The covariates to try, as in WT,AGE,SEX.")
    ] = None,
    categorical: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Covariates to try whose numbers are categories.")
    ] = None,
    on: Annotated[list[str] | None, Option(help="effect (the default), met, or an exit, as in effect,met.")] = None,
    forward: Annotated[float, Option(help="The significance level for adding a covariate.")] = 0.05,
    backward: Annotated[float, Option(help="The significance level for keeping a covariate.")] = 0.01,
    scheduler: SchedulerOption = None,
    out: RunDirectoryOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Search stepwise for covariates."""
    result = ordmark.search(
        directory,
        covariates=_split_items(covariate),
        categorical=_split_items(categorical),
        on=_split_items(on) or "effect",
        forward=forward,
        backward=backward,
        scheduler=scheduler,
        out=out,
        overwrite=overwrite,
    )
    _print_analysis(result, directory, out, as_json)


@app.command()
def reestimate(
    model: ModelArgument,
    data: DesignArgument = None,
    analysis: AnalysisModelsOption = None,
    subjects: SubjectCountsOption = None,
    replicates: ReplicatesOption = 200,
    by: StratifyByOption = None,
    method: RefitMethodOption = None,
    nodes: NodesOption = None,
    baseline: BaselineOption = None,
    seed: SeedOption = 0,
    scheduler: SchedulerOption = None,
    out: RunDirectoryOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Fit simulated studies, for bias, RMSE and coverage."""
    result = ordmark.reestimate(
        model,
        data,
        analyses=analysis or (),
        subjects=_parse_subject_counts(subjects),
        replicates=replicates,
        by=by or (),
        method=method,
        nodes=nodes,
        baseline=parse_number_list(baseline, "--baseline"),
        seed=seed,
        scheduler=scheduler,
        out=out,
        overwrite=overwrite,
    )
    _print_analysis(result, model, out, as_json)


@app.command()
def power(
    model: ModelArgument,
    test: Annotated[
        list[str],
        Option(metavar="NAME[=VALUE]", help="A parameter that is 0, or VALUE, under the null. Repeat it for more."),
    ],
    data: DesignArgument = None,
    alpha: Annotated[float, Option(help="The significance level of the test.")] = 0.05,
    analysis: AnalysisModelsOption = None,
    subjects: SubjectCountsOption = None,
    replicates: ReplicatesOption = 200,
    by: StratifyByOption = None,
    method: RefitMethodOption = None,
    nodes: NodesOption = None,
    baseline: BaselineOption = None,
    seed: SeedOption = 0,
    scheduler: SchedulerOption = None,
    out: RunDirectoryOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Give a test's power and type I error against the number of subjects."""
    null_values = {}
    for name, text in parse_assignments(test).items():
        values = parse_number_list(text or None, "--test")
        null_values[name] = values[0] if values else 0
    result = ordmark.power(
        model,
        data,
        test=null_values,
        alpha=alpha,
        analyses=analysis or (),
        subjects=_parse_subject_counts(subjects),
        replicates=replicates,
        by=by or (),
        method=method,
        nodes=nodes,
        baseline=parse_number_list(baseline, "--baseline"),
        seed=seed,
        scheduler=scheduler,
        out=out,
        overwrite=overwrite,
    )
    _print_analysis(result, model, out, as_json)


def _split_items(texts: list[str] | None) -> list[str]:
    """Return the items in ``texts``, each of which is a list separated by commas."""
    return [item.strip() for text in texts or () for item in text.split(",") if item.strip()]


def _parse_subject_counts(text: str | None) -> list[int]:
    """Return the integers in ``text``, the value of ``--subjects``."""
    items = _split_items([text or ""])
    if not all(item.isdecimal() for item in items):
        raise InputError(f"--subjects needs whole numbers separated by commas, not '{text}'.")
    return [int(item) for item in items]


def _print_analysis(result: "Analysis", source: Path, out: Path | None, as_json: bool) -> None:
    """Print ``result`` given ``as_json``, and say where it was saved: in ``out``, or in the saved fit ``source``."""
    if out or source.is_dir():
        print(f"Saved in {out or source / result.kind}", file=sys.stderr)
    print_result(result, as_json)
