"""The commands that fit models and read fits."""

import json
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import ordmark
from ordmark.cli.common import (
    DataArgument,
    ExitStatus,
    FitDirectoryArgument,
    JsonOption,
    ModelArgument,
    OverwriteOption,
    app,
    log_to_stderr,
    print_result,
)
from ordmark.errors import InputError

MethodOption = Annotated[str, Option("--method", help="auto (exact), laplace, quadrature or importance.")]
NodesOption = Annotated[int | None, Option(help="For quadrature: the nodes along each axis.")]
ImportanceSamplesOption = Annotated[
    int | None, Option(help="For importance: a fixed number of samples for each subject.")
]
ImportanceSeedOption = Annotated[int, Option(help="The random seed of importance sampling.")]
CovarianceOption = Annotated[str | None, Option(help="information (the default) or sandwich.")]
FitOutputOption = Annotated[Path | None, Option(metavar="DIR", help="Save the fit in this new directory.")]


@app.command()
def demo(
    method: MethodOption = "auto",
    out: FitOutputOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Fit a study simulated from published fatigue values, and write its report."""
    from ordmark.tools.demo import DEMO_MODEL_TOML, DEMO_PUBLISHED_VALUES

    _validate_destination(out, overwrite)
    if not as_json:
        true_values = ", ".join(f"{name} = {value}" for name, value in DEMO_PUBLISHED_VALUES.items())
        print(f"Daily fatigue grades, simulated with\n{true_values}\n")
        print(f"are fitted with this model file:\n\n{DEMO_MODEL_TOML}", flush=True)
    result = ordmark.fit(*ordmark.demo_study(), method=method)
    out = out or Path(tempfile.mkdtemp(prefix="ordmark-")) / "demo"
    result.save(out, overwrite=overwrite)
    print_result(result, as_json)
    labels = {"DV": "Fatigue grade (simulated)", "TIME": "Days"}
    report_path = ordmark.report(out, labels=labels)
    print(f"\nSaved in {out}. Open the report: {report_path.resolve().as_uri()}", file=sys.stderr)
    raise typer.Exit(ExitStatus.SUCCESS if result.converged else ExitStatus.NOT_CONVERGED)


@app.command()
def fit(
    model: ModelArgument,
    data: DataArgument = None,
    method: MethodOption = "auto",
    nodes: NodesOption = None,
    samples: ImportanceSamplesOption = None,
    seed: ImportanceSeedOption = 0,
    covariance: CovarianceOption = None,
    check_exact: Annotated[bool, Option("--check-exact", help="Say how far an approximate OFV is from exact.")] = False,
    verbose: Annotated[bool, Option("--verbose", help="Log each iteration and restart on standard error.")] = False,
    out: FitOutputOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Estimate a model's parameters and their standard errors."""
    _validate_destination(out, overwrite)
    with log_to_stderr(verbose):
        result = ordmark.fit(
            model,
            data,
            method=method,
            nodes=nodes,
            samples=samples,
            seed=seed,
            covariance=covariance or "information",
            check_exact=check_exact,
            progress=not verbose,
        )
    _save_and_print_fit(result, out, overwrite, as_json)


@app.command()
def evaluate(
    model: ModelArgument,
    data: DataArgument = None,
    method: MethodOption = "auto",
    nodes: NodesOption = None,
    samples: ImportanceSamplesOption = None,
    seed: ImportanceSeedOption = 0,
    covariance: CovarianceOption = None,
    out: FitOutputOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Give the OFV at a model's values.

    For a saved fit alone, give its OFV and standard errors by another method, at the same estimates.
    """
    options: dict[str, Any] = {"method": method, "nodes": nodes, "samples": samples, "seed": seed}
    if model.is_dir() and data is None:
        _validate_destination(out, overwrite)
        result = ordmark.reevaluate(model, **options, covariance=covariance)
        _save_and_print_fit(result, out, overwrite, as_json)
    elif out or covariance:
        raise InputError("--out and --covariance need a saved fit alone: ordmark evaluate DIR.")
    else:
        print_result(ordmark.evaluate(model, data, **options), as_json)


@app.command()
def show(directory: FitDirectoryArgument, as_json: JsonOption = False) -> None:
    """Print the summary of a saved fit, or of an analysis such as DIR/bootstrap."""
    is_analysis = (directory / "result.json").exists() or any(directory.glob("tasks-*"))
    result = ordmark.load_analysis(directory) if is_analysis else ordmark.load(directory)
    print_result(result, as_json)


@app.command()
def compare(
    directories: Annotated[list[Path], Argument(metavar="DIR...", help="Saved fits.")],
    nested: Annotated[bool, Option("--nested", help="Each is nested in the next: test the likelihood ratios.")] = False,
    as_json: JsonOption = False,
) -> None:
    """List saved fits, and rank those that are comparable."""
    names = [str(directory) for directory in directories]
    nested_pairs = list(pairwise(names)) if nested else []
    print_result(ordmark.compare(names, nested=nested_pairs), as_json)


@app.command()
def export(
    directory: FitDirectoryArgument,
    to: Annotated[str, Option(help="shareable: without patient rows, IDs or paths.")],
    out: Annotated[Path, Option(metavar="DIR", help="The new directory.")],
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a copy of a saved fit for other people, which still predicts and runs trials."""
    ordmark.export(directory, to=to, out=out, overwrite=overwrite)
    print(json.dumps({"out": str(out), "to": to}) if as_json else f"Wrote {out}")


def _validate_destination(out: Path | None, overwrite: bool) -> None:
    """Raise an `InputError` before the work starts if a fit cannot be saved in ``out``, given ``overwrite``."""
    if out:
        from ordmark.fits import validate_fit_destination

        validate_fit_destination(out, overwrite=overwrite)


def _save_and_print_fit(result: "ordmark.Fit", out: Path | None, overwrite: bool, as_json: bool) -> None:
    """Save ``result`` in any ``out`` given ``overwrite``, print it given ``as_json`` even if that fails, and exit."""
    try:
        if out:
            result.save(out, overwrite=overwrite)
            print(f"Saved in {out}", file=sys.stderr)
    finally:
        print_result(result, as_json)
    raise typer.Exit(ExitStatus.SUCCESS if result.converged else ExitStatus.NOT_CONVERGED)
