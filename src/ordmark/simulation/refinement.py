"""Choosing the time steps of a simulation whose rates vary."""

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray
from ordmark.data import Dataset, Timeline
from ordmark.model import BoundModel
from ordmark.simulation.batches import SMALL_BATCH_SIZE
from ordmark.simulation.filter import ForwardFilter
from ordmark.simulation.grid import (
    SimulationGrid,
    build_base_timeline,
    build_simulation_grid,
    subdivide_for_exits,
    subdivide_timeline,
)
from ordmark.simulation.parameters import ParameterSets

# Halving the steps may change the probability p of a score or an exit by this multiple of p + PROBABILITY_FLOOR.
GRID_REFINEMENT_TOLERANCE = 1e-3
PROBABILITY_FLOOR = 1e-3
MAX_GRID_STEPS_PER_SPAN = 256
SPARSE_PROBE_COUNT = 64  # the subjects with the longest spans, who are always probed
METHOD_ORDER = 4  # the error falls as this power of the step
SAFETY_FACTOR = 1.2  # the step shrinks by this much more than the error predicts
GROWTH_LIMITS = (1.5, 4)  # the minimum and maximum factor on the step count in one iteration
STEP_COUNT_MARGIN = 1e-9  # relative; keeps a rounding error from adding a step


def build_refined_grid(model: BoundModel, dataset: Dataset, *, is_sampled: bool = True) -> SimulationGrid:
    """Return the grid of ``model`` on ``dataset``, refined until halving its steps changes no probability.

    The probabilities are compared on a batch of probe subjects, to `GRID_REFINEMENT_TOLERANCE`. If paths will be drawn
    on the grid (``is_sampled``), it is also fine enough to interpolate the times of exits.
    """
    timeline = subdivide_for_exits(model, build_base_timeline(model, dataset), is_sampled=is_sampled)
    grid = build_simulation_grid(model, dataset, timeline)
    if not grid.has_mesh:
        return grid
    follows_discontinuity = _find_spans_after_discontinuity(grid)
    subjects = _choose_probe_subjects(timeline)
    step = timeline.duration.max()
    min_step = np.median(timeline.duration[timeline.duration > 0]) / MAX_GRID_STEPS_PER_SPAN
    step_counts = np.ones(len(timeline.time), dtype=np.int64)
    while step > min_step:
        is_refinable = step_counts < MAX_GRID_STEPS_PER_SPAN
        doubled_counts = np.minimum(2 * step_counts, MAX_GRID_STEPS_PER_SPAN)
        finer_timeline = subdivide_timeline(timeline, doubled_counts, follows_discontinuity & is_refinable)
        reference = _probe_grid(build_simulation_grid(model, dataset, finer_timeline), subjects)
        error = (np.abs(_probe_grid(grid, subjects) - reference) / (reference + PROBABILITY_FLOOR)).max()
        if error < GRID_REFINEMENT_TOLERANCE:
            break
        growth = np.clip(SAFETY_FACTOR * (error / GRID_REFINEMENT_TOLERANCE) ** (1 / METHOD_ORDER), *GROWTH_LIMITS)
        step = (timeline.duration / step_counts)[is_refinable].max() / growth
        required_counts = np.ceil(timeline.duration / step * (1 - STEP_COUNT_MARGIN))
        step_counts = np.clip(required_counts, 1, MAX_GRID_STEPS_PER_SPAN).astype(np.int64)
        refined_timeline = subdivide_timeline(timeline, step_counts, np.zeros_like(follows_discontinuity))
        grid = build_simulation_grid(model, dataset, refined_timeline)
    return grid


def _find_spans_after_discontinuity(grid: SimulationGrid) -> BoolArray:
    """Return for each span of ``grid`` whether it starts less than its own duration after a discontinuity.

    That is a discontinuity in the input of a dynamic state or, if there are no states, time 0.
    """
    timeline = grid.timeline
    if grid.ode_inputs:
        elapsed = np.min([inputs.time_since_discontinuity for inputs in grid.ode_inputs.values()], axis=0)
    else:
        elapsed = np.abs(timeline.time - timeline.duration)
    return np.less(elapsed, timeline.duration)


def _choose_probe_subjects(timeline: Timeline) -> IntArray:
    """Return a batch of the subjects of ``timeline``: those with the longest spans, and an even sample of all."""
    longest_spans = np.maximum.reduceat(timeline.duration, np.flatnonzero(timeline.is_group_start))
    sparsest_subjects = np.argsort(-longest_spans, kind="stable")[:SPARSE_PROBE_COUNT]
    even_sample = (
        np.linspace(0, len(longest_spans) - 1, SMALL_BATCH_SIZE - len(sparsest_subjects)).round().astype(np.int64)
    )
    return np.r_[even_sample, sparsest_subjects]


def _probe_grid(grid: SimulationGrid, subjects: IntArray) -> FloatArray:
    """Return the probabilities of each score, and of an exit so far, at the visits of these ``subjects`` of ``grid``.

    Each member is observed at one level throughout, and the levels rotate through the batch.
    """
    outcomes = grid.model.outcomes
    parameters = ParameterSets.from_space(grid.model.parameter_space)
    values = parameters.sample_batch_values(np.zeros_like(subjects), np.random.default_rng(0))
    levels = {name: np.arange(SMALL_BATCH_SIZE) % outcome.level_count for name, outcome in outcomes.items()}
    survival = {name: np.ones(SMALL_BATCH_SIZE) for name in outcomes}
    results = {
        name: np.zeros((grid.visit_indices[name].max() + 1, SMALL_BATCH_SIZE, outcome.level_count + 1))
        for name, outcome in outcomes.items()
    }
    forward_filter = ForwardFilter(grid, subjects, values, levels)
    for step in forward_filter:
        for name, subinterval_exits in step.exits.items():
            for exits in subinterval_exits:
                survival[name] *= 1 - exits.probabilities.sum(axis=0)
        for name, visit in step.visits.items():
            scores = forward_filter.observations[name].compute_score_probabilities(visit.latent_probabilities)
            probabilities = np.vstack([scores, 1 - survival[name]]).T
            results[name][visit.visit_indices[visit.is_due], visit.is_due] = probabilities[visit.is_due]
            forward_filter.condition_on_observation(name, visit, levels[name])
    return np.concatenate([result.ravel() for result in results.values()])
