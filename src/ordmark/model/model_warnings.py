"""Warnings about features of a model or its data that are valid, but are often mistakes."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from ordmark.data import Records
from ordmark.families import get_outcome_families, is_event_outcome
from ordmark.model.processes import BoundOutcome
from ordmark.spec import Model

# The keys of an outcome's section that every family reads.
COMMON_KEYS_PATTERN = "family|column|dvid|censored|first|step|rates|unaffected|terminal"
# The further keys that every family of graded scores reads.
SCALE_KEYS_PATTERN = "levels|pool|sets|exit|first_interval"
# The forms of hazard that are not 0 before time 0.
HAZARD_FORMS_BEFORE_ZERO = frozenset({"constant", "expression"})


def collect_model_warnings(model: Model, records: Records, outcomes: list[BoundOutcome]) -> list[str]:
    """Return the warnings about ``model``, its bound ``outcomes`` and ``records``, for the notes of a result."""
    warnings = list(dict.fromkeys(records.covariates.warnings))
    warnings += _check_ignored_keys(model)
    for outcome in outcomes:
        warnings += _check_ignored_step(outcome)
        warnings += _check_hazard_before_zero(outcome)
        warnings += _check_rows_after_follow_up(outcome, records)
    warnings += _check_single_effect_blocks(model)
    warnings += _check_unused_doses(model, records)
    warnings += _check_duplicate_rows(records)
    return warnings


def _check_ignored_keys(model: Model) -> Iterator[str]:
    """Yield a warning for each key of an outcome of ``model`` that its family does not read."""
    for name, outcome in model.outcome.items():
        patterns = [COMMON_KEYS_PATTERN, *(family.key_pattern for family in get_outcome_families(outcome))]
        if not is_event_outcome(outcome.family):
            patterns.append(SCALE_KEYS_PATTERN)
        for key in outcome.specified_keys:
            if not re.fullmatch("|".join(patterns), key):
                yield f"[outcome.{name}] {key} is ignored, as the {outcome.family} family has none."


def _check_ignored_step(outcome: BoundOutcome) -> Iterator[str]:
    """Yield a warning if ``outcome`` specifies a step duration and is not a discrete-time chain."""
    if isinstance(outcome.model.section.step, float) and outcome.step_duration is None:
        yield f"[outcome.{outcome.name}] step is ignored, as the outcome is not a discrete-time chain."


def _check_hazard_before_zero(outcome: BoundOutcome) -> Iterator[str]:
    """Yield a warning if a hazard of ``outcome`` accumulates over negative times."""
    for process in outcome.processes:
        acts_before_zero = not HAZARD_FORMS_BEFORE_ZERO.isdisjoint(process.program.hazard_forms)
        if acts_before_zero and (process.steps.start_time < 0).any():
            yield (
                f"{outcome.name}: the hazard also acts before time 0, unlike a Weibull, Gompertz or log-logistic "
                "one. To compare with those, or to leave out a run-in, filter out the earlier rows."
            )
            return


def _check_rows_after_follow_up(outcome: BoundOutcome, records: Records) -> Iterator[str]:
    """Yield a warning if subjects have ``records`` after they are censored in the time-to-event ``outcome``."""
    if not is_event_outcome(outcome.model.section.family):
        return
    scores = outcome.scores
    censoring_times = np.full(len(records.ids), -np.inf)
    censoring_times[scores.subject_index] = np.where(scores.code > 0, np.inf, records.time[scores.row_index])
    is_after_censoring = records.time > censoring_times[records.subject]
    subject_count = np.unique(records.subject[is_after_censoring]).size
    if subject_count:
        yield f"{outcome.name}: {subject_count:,} subjects have rows after its last cell, and are not at risk in them."


def _check_single_effect_blocks(model: Model) -> Iterator[str]:
    """Yield a warning for each correlation block of ``model`` that has only one random effect."""
    for block, effect_count in Counter(effect.block for effect in model.random.values()).items():
        if block is not None and effect_count == 1:
            yield f"[random] block '{block}' has one effect, which is correlated with no other."


def _check_unused_doses(model: Model, records: Records) -> Iterator[str]:
    """Yield a warning if ``records`` have a dose column, and ``model`` has states of which none receives doses."""
    if model.state and records.find_role("amt") and all(state.cmt is None for state in model.state.values()):
        yield f"No state has a cmt, so none takes the doses in {records.find_role('amt')}."


def _check_duplicate_rows(records: Records) -> Iterator[str]:
    """Yield a warning if some ``records`` are exact copies of others."""
    has_previous_time = (np.diff(records.time, prepend=np.nan) == 0) & ~records.is_group_start
    if not has_previous_time.any():
        return
    is_tied = has_previous_time | np.roll(has_previous_time, -1)
    copy_count = int(records.table.frame[is_tied].astype(str).duplicated().sum())
    if copy_count:
        yield f"{copy_count:,} of the rows are exact copies of others, and each copy counts. Remove any made in error."
