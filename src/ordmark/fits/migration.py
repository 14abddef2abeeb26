"""Migration of fits that were saved in an earlier format.

A format 1 model relied on the defaults of release 0.1.0. The migration writes them out, so that it keeps its OFV.
"""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from ordmark.data import NONMEM_DATE_COLUMNS, Table, is_date_column
from ordmark.errors import InputError
from ordmark.families import get_outcome_families, is_event_outcome
from ordmark.fits.account import build_account
from ordmark.fits.fit import Fit
from ordmark.fits.results import compute_fit_digest
from ordmark.fits.saved_rows import parse_saved_rows, restore_table
from ordmark.fits.schema import decode_fit_fields
from ordmark.model import build_problem_from_table, read_observations
from ordmark.spec import Model

# Columns that could not affect a format 1 fit through their name, and can now.
NEWLY_RESERVED_COLUMN_PATTERN = re.compile(r"DUR|TINF|F\d+|ALAG\d+|ADM|SS|CNSR|EXIT", re.IGNORECASE)
TIMEDELTA_PATTERN = r"-?\d+ days.*"  # how pandas writes a timedelta


def migrate_fit(document: Mapping[str, Any], data_text: str) -> Fit:
    """Return the fit whose format 1 fit.json is ``document``, and whose data.csv is ``data_text``."""
    columns = [
        {"name": column["name"], "type": "text" if column["text"] else "number"} for column in document["columns"]
    ]
    rows = _restore_durations(parse_saved_rows(data_text, columns))
    model = _specify_legacy_data_keys(specify_legacy_defaults(document["model"]), rows)

    # Add placeholders for the keys that format 1 lacks. The digest and the outcomes' keys are then computed.
    account = document["fit"]["account"]
    outcomes = [{**outcome, "first_level_index": None, "step": None} for outcome in account["outcomes"]]
    fields = {**document["fit"], "identity": "", "study_summary": None, "account": {**account, "outcomes": outcomes}}
    fit = Fit(model=model, rows=rows, **decode_fit_fields(fields))

    fingerprints = [outcome.fingerprint for outcome in fit.account.outcomes]
    digest = compute_fit_digest(document["model"], fingerprints, fit.method, fit.ofv, fit.estimates)
    return _update_outcome_accounts(replace(fit, digest=digest))


def migrate_study_summary(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return the current form of the format 2 fit.json in ``document``, whose summary has one gap for all outcomes."""
    summary = dict(document["fit"]["study_summary"])
    gap = summary.pop("usual_gap")
    summary |= {"usual_visits": [], "exact_exits": {}, "dose_interval": None, "exposure_ratios": {}}
    if gap:
        summary["usual_visits"] = [
            {"outcome": outcome["name"], "times": [0], "gap": gap, "is_sparse": False}
            for outcome in document["fit"]["account"]["outcomes"]
        ]
    return {**document, "fit": {**document["fit"], "study_summary": summary}}


def specify_terminal_events(fit: Fit) -> Fit:
    """Return ``fit``, of format 1 or 2, with ``terminal = false`` for each outcome that has rows after its events."""
    model = fit.model
    has_events = any(outcome.exit or is_event_outcome(outcome.family) for outcome in model.outcome.values())
    if fit.study_summary or not has_events:
        return fit
    try:
        resolved_model = read_observations(fit.fitted_model, restore_table(fit), needs_time=True).model
    except InputError:  # the results must still load, and a tool that needs the data raises this error itself
        return fit
    for name, outcome in resolved_model.outcome.items():
        model = model.update_outcome(name, terminal=outcome.terminal)
    return replace(fit, model=model)


def specify_legacy_defaults(model_text: str) -> Model:
    """Return the model in ``model_text`` with one step for each visit, and a DTMM's first score after an equal one."""
    fields = tomllib.loads(model_text)
    for name, outcome in Model(**fields).outcome.items():
        if not get_outcome_families(outcome)[-1].is_continuous_time:
            fields["outcome"][name]["step"] = "visit"
        if outcome.family == "dtmm":
            fields["outcome"][name].setdefault("first", "same")
    return Model(**fields)


def _specify_legacy_data_keys(model: Model, rows: pd.DataFrame) -> Model:
    """Return ``model`` with the [data] keys under which ``rows`` are interpreted as in format 1."""
    time_key = model.data.time.casefold()
    has_clock_times = any(
        str(name).casefold() == time_key and _holds_clock_times(cells) for name, cells in rows.items()
    )
    table = Table.from_frame(rows.loc[:, ~rows.columns.duplicated()])

    # Declaring a column as a covariate removes the meaning that its name or its contents would now have.
    covariates = [name for name in table.columns if NEWLY_RESERVED_COLUMN_PATTERN.fullmatch(name)]
    dosed_state_count = sum(state.cmt is not None for state in model.state.values())
    if dosed_state_count == 1:  # format 1 then ignored a negative CMT
        cmt_column = table.find_column("CMT")
        if cmt_column and (table.parse_numbers(cmt_column, strict=False) < 0).any():
            covariates.append(cmt_column)
    if not (has_clock_times or model.data.date):  # format 1 then read no date column
        non_time_columns = [name for name in table.columns if name.casefold() != time_key]
        covariates += [
            name for name in non_time_columns if name.casefold() in NONMEM_DATE_COLUMNS or is_date_column(table, name)
        ]

    legacy_keys = {
        "missing": (),
        "covariates": tuple(covariates),
        "score_dose_rows": False if table.find_column("AMT") else None,
    }
    return model.model_copy(update={"data": model.data.model_copy(update=legacy_keys)})


def _holds_clock_times(cells: pd.Series) -> bool:
    """Return whether ``cells`` are texts such as 08:30, which format 1 added to the column DATE."""
    return pd.api.types.is_string_dtype(cells) and bool(cells.str.match(r"\s*\d+:\d\d").all())


def _restore_durations(rows: pd.DataFrame) -> pd.DataFrame:
    """Return ``rows`` with timedeltas in the columns that format 1 saved as their text."""
    for index, (_, cells) in enumerate(rows.items()):
        is_text = pd.api.types.is_string_dtype(cells) and cells.notna().any()
        if is_text and cells.dropna().str.fullmatch(TIMEDELTA_PATTERN).all():
            durations = pd.to_timedelta(cells, errors="coerce")
            if durations.notna().equals(cells.notna()):
                rows.isetitem(index, durations.array)
    return rows


def _update_outcome_accounts(fit: Fit) -> Fit:
    """Return ``fit`` with the outcome fields that `compare` needs recomputed, since format 1 based them on labels."""
    try:
        current_account = build_account(build_problem_from_table(fit.fitted_model, restore_table(fit)))
    except InputError:  # the results must still load, and a tool that needs the data raises this error itself
        return fit
    outcomes = tuple(
        replace(old, fingerprint=new.fingerprint, first_level_index=new.first_level_index, step=new.step)
        for old, new in zip(fit.account.outcomes, current_account.outcomes, strict=True)
    )
    return replace(fit, account=replace(fit.account, outcomes=outcomes))
