"""The visit times of each outcome in a design."""

import numpy as np

from ordmark.arrays import FloatArray, round_times
from ordmark.errors import ModelError, suggest_name
from ordmark.model import BoundModel, UsualVisits, count_chain_steps
from ordmark.simulation.regimens import make_regular_times, restore_fraction
from ordmark.spec import Design

MAX_VISITS = 5_000_000
STEP_TOLERANCE = 0.1  # in steps: the maximum distance from a designed gap to an integer number of steps
HORIZON_TOLERANCE = 0.1  # in gaps: a usual visit this close to the horizon is moved onto it


def choose_visit_times(model: BoundModel, design: Design) -> dict[str, FloatArray]:
    """Return the visit times in ``design`` of each outcome of ``model``, checked against its step."""
    if isinstance(design.visits, dict):
        for name in design.visits:
            if name not in model.outcomes:
                hint = suggest_name(name, model.outcomes)
                raise ModelError(f"[visits] {name}", f"the model has no such outcome. {hint}")
    times = {}
    for name, outcome in model.outcomes.items():
        location, times[name] = _choose_times(model, design, name)
        _validate_steps(model, name, times[name], location)
        if outcome.first_score.rule == "level" and not outcome.section.first_interval:
            times[name] = times[name][times[name] > 0]  # time 0 holds the assumed score
    return times


def extend_design(design: Design, until: float) -> Design:
    """Return ``design`` followed at least to ``until``. A list of visits goes on at its last gap."""
    if until <= design.end_time:
        return design
    if design.horizon:
        return design.model_copy(update={"horizon": until})
    times = np.unique(np.array(design.visits, dtype=float))
    later_times = _make_visit_times(times[-1], times[-1] - times[-2], until, "until") if len(times) > 1 else [until]
    return design.model_copy(update={"visits": tuple(np.union1d(times, later_times).tolist())})


def list_usual_visit_times(visits: UsualVisits, end_time: float) -> FloatArray:
    """Return the times of the usual ``visits`` from 0 to ``end_time``."""
    times = np.array(visits.times)
    gap = max(visits.gap or 0, *np.diff(times[-2:]), 0)
    margin = HORIZON_TOLERANCE * gap
    if gap:
        times = np.union1d(times, _make_visit_times(times[-1], gap, end_time + margin, "horizon"))
    times = times[(times >= 0) & (times <= end_time + margin)]
    return np.unique(np.where(times > end_time - margin, end_time, times))


def _choose_times(model: BoundModel, design: Design, name: str) -> tuple[str, FloatArray]:
    """Return the key of ``design`` that sets the visits of the outcome ``name`` of ``model``, and their times."""
    outcome = model.outcomes[name]
    end_time = design.end_time
    own_visits = design.visits.get(name) if isinstance(design.visits, dict) else None
    if own_visits:
        location = f"[visits] {name}"
        needed_time = own_visits.every or max(own_visits.times)
        if needed_time > end_time:
            raise ModelError(location, f"the time {needed_time:g} is after the horizon. Lengthen that.")
        if own_visits.every:
            return location, _make_visit_times(0, own_visits.every, end_time, location)
        return location, np.unique(own_visits.times).astype(float)

    # An event that is timed exactly needs no visits, only follow-up to the end.
    needs_visits = outcome.is_graded or not model.get_exact_exit_mask(name).all()
    usual_visits = model.conventions.usual_visits.get(name) if needs_visits else None
    if usual_visits and usual_visits.is_sparse:
        return f"[visits] {name}", list_usual_visit_times(usual_visits, end_time)
    if design.visits and isinstance(design.visits, tuple):
        return "visits", np.unique(design.visits).astype(float)
    if usual_visits and not design.step and not outcome.is_discrete_chain:
        times = list_usual_visit_times(usual_visits, end_time)
    else:
        times = _make_visit_times(0, design.step or _get_default_gap(model, name), end_time, "step")
    if outcome.is_discrete_chain or (usual_visits and usual_visits.gap is None and not design.step and times.size):
        return "step", times
    return "step", np.union1d(times, round_times(end_time))


def _get_default_gap(model: BoundModel, name: str) -> float:
    """Return the usual gap of the outcome ``name``, or else the shortest of a graded outcome of ``model``, or 1."""
    graded_names = [key for key, outcome in model.outcomes.items() if outcome.is_graded]
    gaps = {key: model.get_typical_visit_gap(key) for key in graded_names}
    return gaps.get(name) or min(filter(None, gaps.values()), default=None) or model.get_typical_visit_gap(name) or 1


def _make_visit_times(start: float, gap: float, end_time: float, location: str) -> FloatArray:
    """Return the times from ``start`` to ``end_time``, ``gap`` apart. Too many raise `ModelError` at ``location``."""
    if (end_time - start) / gap > MAX_VISITS:
        raise ModelError(location, f"it makes over {MAX_VISITS:,} visits. Use fewer.")
    return make_regular_times(start, gap, end_time)


def _validate_steps(model: BoundModel, name: str, times: FloatArray, location: str) -> None:
    """Raise `ModelError` at ``location`` if the gaps of ``times`` do not suit the step of outcome ``name``.

    They must be multiples of the step in ``model``, or equal to it under ``step = "visit"``.
    """
    specified_step = model.outcomes[name].step_duration
    step = model.get_typical_visit_gap(name) if specified_step == "visit" else specified_step
    if not isinstance(step, float):
        return
    gaps = np.diff(times)
    step_counts = 1 if specified_step == "visit" else count_chain_steps(gaps, step)
    if (np.abs(gaps / restore_fraction(step) - step_counts) > STEP_TOLERANCE).any():
        hint = f"Use step = {step:g}" + ("." if specified_step == "visit" else ", or gaps that are multiples of it.")
        raise ModelError(location, f"{name} is in discrete time, with steps of {step:g}. {hint}")
