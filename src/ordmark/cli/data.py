"""The commands that make and describe data."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import ordmark
from ordmark.cli.common import (
    ExportDirectoryOption,
    FigureFormatOption,
    JsonOption,
    OverwriteOption,
    app,
    parse_assignments,
    print_result,
)


@app.command()
def explore(
    data: Annotated[Path, Argument(metavar="DATA", help="A data file.")],
    model: Annotated[Path | None, Option(help="A model file, for its [data] section and scale.")] = None,
    score: Annotated[str | None, Option(help="The score column, if not DV.")] = None,
    id: Annotated[str | None, Option(help="The subject column, if not ID.")] = None,
    time: Annotated[str | None, Option(help="The time column, if not TIME.")] = None,
    filter: Annotated[str | None, Option(help="An expression that is true for the rows to keep.")] = None,
    out: ExportDirectoryOption = None,
    format: FigureFormatOption = "png",
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Describe a data set's scores, and say which families suit them."""
    result = ordmark.explore(data, model=model, score=score, id=id, time=time, filter=filter)
    if out:
        result.export(out, format=format, overwrite=overwrite)
    print_result(result, as_json)


@app.command()
def daily_grades(
    adsl: Annotated[Path, Argument(metavar="ADSL", help="The subjects.")],
    adae: Annotated[Path, Argument(metavar="ADAE", help="The adverse-event episodes.")],
    term: Annotated[list[str], Option(help="A preferred term to count. Repeat it for more.")],
    out: Annotated[Path, Option(metavar="FILE.csv", help="The grades. The log goes to FILE.log.csv.")],
    keep: Annotated[list[str] | None, Option(help="A column of ADSL to copy. Repeat it for more.")] = None,
    column: Annotated[
        list[str] | None, Option(metavar="ROLE=NAME", help="Use another column, as in end=TRTEDT.")
    ] = None,
    adsl_filter: Annotated[str | None, Option(help="An expression that is true for the subjects to keep.")] = None,
    adae_filter: Annotated[str | None, Option(help="An expression that is true for the episodes to count.")] = None,
    days_after_treatment: Annotated[
        int | None, Option(metavar="DAYS", help="For how long after the last dose events were collected.")
    ] = None,
    date_format: Annotated[str | None, Option(help="How dates are written, as in %d/%m/%Y.")] = None,
    skip_unusable: Annotated[bool, Option("--skip-unusable", help="Leave out and log unusable episodes.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the two files if they exist.")] = False,
) -> None:
    """Turn CDISC adverse-event episodes into daily grades."""
    from ordmark.output import write_tables

    result = ordmark.daily_grades(
        adsl,
        adae,
        terms=term,
        keep=keep or (),
        columns=parse_assignments(column),
        adsl_filter=adsl_filter,
        adae_filter=adae_filter,
        days_after_treatment=days_after_treatment,
        date_format=date_format,
        skip_unusable=skip_unusable,
    )
    log_path = out.parent / f"{out.stem}.log.csv"
    write_tables({out: result.grades, log_path: result.log}, overwrite=overwrite, protected_paths=[adsl, adae])
    print(f"Wrote {len(result.grades):,} days of {result.grades['ID'].nunique():,} subjects to {out}.")
    _print_decisions(result, log_path)


def _print_decisions(result: "ordmark.DailyGrades", log_path: Path) -> None:
    """Print the count of each kind of decision in ``result``, whose log is at ``log_path``."""
    is_table_entry = result.log["row"].isna()
    print(*result.log.loc[is_table_entry, "detail"], sep="; ")
    print(f"Decisions in {log_path}:")
    for decision, count in result.log.loc[~is_table_entry, "decision"].value_counts().items():
        print(f"{count:8,} {decision}")
