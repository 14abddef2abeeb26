"""Every possible path of scores and exits of a random model, as a table, as data, and as read from a simulation."""

import itertools

import numpy as np
import pandas as pd
from model_cases import CENSORED_CELL, SET_CELL, Case, Outcome

MISSING = -1  # in a path: a score that an exit removed, or no exit


class DisagreementError(Exception):
    """A result differs from its reference by more than the tolerance."""


def format_score_column(outcome: Outcome, time: int) -> str:
    return f"{outcome.name}@{time}"


def list_score_columns(outcome: Outcome) -> list[str]:
    return [format_score_column(outcome, time) for time in outcome.visits]


def enumerate_paths(case: Case) -> pd.DataFrame:
    """Return every path of ``case``: a column for each score, the index of the ``exit``, and its binned time."""
    slots = [(outcome, time) for outcome in case.graded_outcomes for time in outcome.visits]
    endings = [(MISSING, MISSING)]
    for index, exit_ in enumerate(case.exit_outcome.exits if case.exit_outcome else []):
        endings += [(index, time) for time in case.list_exit_times(exit_)]
    rows = []
    for exit_index, exit_time in endings:
        choices = []
        for outcome, time in slots:
            is_removed = exit_index != MISSING and case.is_ended_by_exit(outcome) and time >= exit_time
            choices.append([MISSING] if is_removed else range(outcome.level_count))
        rows += [(*scores, exit_index, exit_time) for scores in itertools.product(*choices)]
    return pd.DataFrame(rows, columns=[*itertools.starmap(format_score_column, slots), "exit", "exit_time"])


def build_cells(case: Case, path: dict[str, int]) -> dict[tuple[str, int], int]:
    """Return the data cells of ``path`` by (outcome name, time), with its exit coded as an interval."""
    cells = {}
    for outcome in case.outcomes:
        for time in outcome.visits:
            if not outcome.is_graded:
                if path["exit"] == MISSING or time < path["exit_time"]:
                    cells[outcome.name, time] = 0
            elif path[format_score_column(outcome, time)] != MISSING:
                cells[outcome.name, time] = path[format_score_column(outcome, time)]
    if path["exit"] != MISSING:
        outcome = case.exit_outcome
        exit_ = outcome.exits[path["exit"]]
        cells[outcome.name, path["exit_time"]] = exit_.cell
        earlier_times = [time for time in case.list_exit_times(exit_) if time < path["exit_time"]]
        if earlier_times:
            cells.setdefault((outcome.name, earlier_times[-1]), CENSORED_CELL if outcome.is_graded else 0)
    return cells


def build_set_paths(case: Case, paths: pd.DataFrame) -> pd.DataFrame:
    """Return each of ``paths`` whose second score of outcome A is in the case's set, with the set in its place."""
    column = list_score_columns(case.outcomes[0])[1]
    return paths[paths[column].isin(case.set_members)].assign(**{column: SET_CELL})


def build_template_data(case: Case, paths: pd.DataFrame) -> pd.DataFrame:
    """Return one subject who attends every visit, with each outcome's ``first_score`` throughout."""
    path = dict.fromkeys(paths.columns, MISSING)
    for outcome in case.graded_outcomes:
        path |= dict.fromkeys(list_score_columns(outcome), outcome.first_score)
    return case.build_data([build_cells(case, path)])


def compute_first_score_weights(case: Case, paths: pd.DataFrame, source: str) -> np.ndarray:
    """Return the probability of each path's given first scores on ``source``, which is "data" or "design"."""
    weights = np.ones(len(paths))
    for outcome in case.graded_outcomes:
        if outcome.baseline:
            baseline = outcome.baseline if source == "design" else np.eye(outcome.level_count)[outcome.first_score]
            scores = paths[list_score_columns(outcome)[0]].to_numpy()
            weights *= np.where(scores == MISSING, 1, np.asarray(baseline)[scores])
    return weights


def extract_paths(case: Case, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the path of each simulated subject in ``rows``, with the columns of `enumerate_paths`."""
    subjects = rows.groupby(["replicate", "ID"], observed=True).ngroup().to_numpy()
    times = rows["TIME"].to_numpy(float)
    subject_count = subjects.max() + 1
    columns = {}
    for outcome in case.graded_outcomes:
        cells = rows[outcome.name].to_numpy(float, na_value=np.nan)
        is_score = cells < outcome.level_count
        unexpected_times = np.setdiff1d(times[is_score], outcome.visits)
        if unexpected_times.size:
            raise DisagreementError(f"{outcome.name} has a score at {unexpected_times[0]}, which is not a visit")
        for time in outcome.visits:
            is_selected = is_score & (times == time)
            scores = np.full(subject_count, MISSING)
            scores[subjects[is_selected]] = cells[is_selected]
            columns[format_score_column(outcome, time)] = scores
    columns["exit"] = np.full(subject_count, MISSING)
    columns["exit_time"] = np.full(subject_count, MISSING)
    for index, exit_ in enumerate(case.exit_outcome.exits if case.exit_outcome else []):
        is_selected = rows[case.exit_outcome.name].to_numpy(float, na_value=np.nan) == exit_.cell
        bin_ends = np.array(case.list_exit_times(exit_))
        exit_times = times[is_selected]
        is_valid = exit_times <= bin_ends[-1] if exit_.is_exact else np.isin(exit_times, bin_ends)
        if not is_valid.all():
            raise DisagreementError(f"the exit {exit_.name} is at the impossible time {exit_times[~is_valid][0]}")
        columns["exit"][subjects[is_selected]] = index
        columns["exit_time"][subjects[is_selected]] = bin_ends[np.searchsorted(bin_ends, exit_times)]
    return pd.DataFrame(columns)


def list_state_labels(case: Case, outcome: Outcome, paths: pd.DataFrame, time: int) -> pd.Series:
    """Return the `level` label under which `predict` counts each of ``paths`` for ``outcome`` at ``time``."""
    if outcome.is_graded:
        labels = paths[format_score_column(outcome, time)].astype(str)
    else:
        labels = pd.Series("no event", paths.index)
    if case.is_ended_by_exit(outcome):
        exit_outcome = case.exit_outcome
        for index, exit_ in enumerate(exit_outcome.exits):
            if outcome is exit_outcome:
                label = exit_.name if outcome.is_graded else "event"
            else:
                label = f"{exit_outcome.name}.{exit_.name}" if exit_outcome.is_graded else exit_outcome.name
            labels = labels.mask((paths["exit"] == index) & (paths["exit_time"] <= time), label)
    return labels


def compute_marginals(case: Case, outcome: Outcome, paths: pd.DataFrame, probabilities: pd.Series) -> pd.Series:
    """Return the probability of each (time, level) of ``outcome``, given the ``probabilities`` of ``paths``."""
    by_time = {
        time: probabilities.groupby(list_state_labels(case, outcome, paths, time)).sum() for time in outcome.visits
    }
    return pd.concat(by_time, names=["time", "level"])
