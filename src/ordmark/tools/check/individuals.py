"""Checks of single subjects: their random effects, and the quantile residuals of their scores."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ordmark.arrays import FloatArray, IntArray, compute_offsets, is_group_start
from ordmark.estimation import EstimationContext, draw_conditional_effects
from ordmark.fits import Fit
from ordmark.model import EstimationProblem
from ordmark.simulation import ForwardFilter, ParameterSets, SimulationGrid, sample_initial_levels, split_into_batches
from ordmark.tools.check.influence import compute_influence

MIN_TAIL_PROBABILITY = 1e-15  # keeps a residual finite


class ConditionalDraw(NamedTuple):
    """One draw of each subject's random effects given its scores.

    Under the correct model the draws are standard normal, and so are the residuals given them. Neither holds at the
    conditional modes.
    """

    standard_eta: FloatArray  # (subject, axis), standardised
    tables: dict[str, pd.DataFrame]  # "influence", and "random_effects" if the model has any


def sample_individual_effects(problem: EstimationProblem, fit: Fit | None, rng: np.random.Generator) -> ConditionalDraw:
    """Return a conditional draw by ``rng`` of the random effects in ``problem``.

    The result also tabulates the effects, and each subject's influence on ``fit``, from the same integrals.
    """
    space = problem.parameter_space
    context = EstimationContext(problem)
    uniform_draws = rng.random(len(problem.subject_indices))
    marginal_likelihood, draws = draw_conditional_effects(context, space, 1, uniform_draws)
    conditional_eta = draws[:, 0]
    # A subject without a scored row keeps a draw from the prior.
    standard_eta = rng.standard_normal((len(problem.records.ids), len(space.active_effect_indices)))
    standard_eta[problem.subject_indices] = conditional_eta

    tables = {"influence": compute_influence(problem, marginal_likelihood, fit)}
    effect_tables = []
    cholesky_factor = space.compute_cholesky_factor(space.initial_values)
    for name, loadings in zip(space.effect_names, cholesky_factor, strict=True):
        if loadings.any():
            columns = {
                "subject": problem.subject_ids,
                "effect": name,
                "mean": marginal_likelihood.posterior_mean @ loadings,
                "draw": conditional_eta @ loadings / np.linalg.norm(loadings),
            }
            effect_tables.append(pd.DataFrame(columns))
    if effect_tables:
        tables["random_effects"] = pd.concat(effect_tables, ignore_index=True)
    return ConditionalDraw(standard_eta, tables)


def compute_residuals(
    grid: SimulationGrid,
    initial_distributions: Mapping[str, FloatArray],
    standard_eta: FloatArray,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return the randomised quantile residual of each observed score.

    The residual of score y is the normal quantile of ``P(Y < y) + u * P(Y = y)``, where u is uniform and the
    probabilities are conditional on the subject's earlier scores and random effects.

    Args:
        grid: The study.
        initial_distributions: Each outcome's probabilities (level, subject) of the initial level.
        standard_eta: The standardised random effects (subject, axis).
        rng: The source of the initial levels and of u.
    """
    parents = grid.dataset.records.parent_subjects.subject
    parameters = ParameterSets.from_space(grid.model.parameter_space)
    residuals = {name: np.full(counts.sum(), np.nan) for name, counts in grid.visit_counts.items()}
    for subjects in split_into_batches(grid.dataset.subject_count):
        values = parameters.get_batch_values(np.zeros_like(subjects), standard_eta[parents[subjects]])
        initial_levels = sample_initial_levels(initial_distributions, subjects, rng)
        forward_filter = ForwardFilter(grid, subjects, values, initial_levels)
        first_visits = {name: compute_offsets(counts)[subjects] for name, counts in grid.visit_counts.items()}
        is_padding = ~is_group_start(subjects)
        for step in forward_filter:
            for name, visit in step.visits.items():
                outcome = grid.model.outcomes[name]
                codes = forward_filter.context.get_by_entry(grid.observed_codes[name])
                observation_model = forward_filter.observations[name]
                probabilities = observation_model.compute_score_probabilities(visit.latent_probabilities)
                batch_residuals = _draw_quantile_residuals(probabilities, codes, rng)
                if outcome.is_graded:
                    first_modelled_visit = 1 if outcome.first_score.is_conditioned_on else 0
                    is_single_level = (codes >= 0) & (codes < outcome.level_count)
                    has_residual = ~is_padding & (visit.visit_indices >= first_modelled_visit) & is_single_level
                    visits = first_visits[name] + visit.visit_indices
                    residuals[name][visits[has_residual]] = batch_residuals[has_residual]
                forward_filter.condition_on_observation(name, visit, codes)
    return _tabulate_residuals(grid, residuals)


def _draw_quantile_residuals(probabilities: FloatArray, codes: IntArray, rng: np.random.Generator) -> FloatArray:
    """Return the residuals of the scores ``codes`` under ``probabilities`` (level, member), randomised by ``rng``."""
    levels = np.arange(len(probabilities))[:, None]
    level_weights = np.where(levels == codes, rng.random(len(codes)), levels < codes)
    quantiles = (probabilities * level_weights).sum(axis=0)
    return ndtri(np.clip(quantiles, MIN_TAIL_PROBABILITY, 1 - MIN_TAIL_PROBABILITY))


def _tabulate_residuals(grid: SimulationGrid, residuals: Mapping[str, FloatArray]) -> pd.DataFrame:
    """Return a row for each of ``residuals`` that is not NaN. They are by outcome, and by visit of ``grid``."""
    records = grid.dataset.records
    occasion_column = records.find_role("occasion")
    tables = []
    for name, outcome_residuals in residuals.items():
        rows = grid.dataset.get_visits(name).row
        columns = {"outcome": name, "subject": np.array(records.ids)[records.subject[rows]]}
        if occasion_column:
            columns["occasion"] = records.table.get_texts(occasion_column).to_numpy()[rows]
        tables.append(pd.DataFrame(columns | {"time": records.time[rows], "residual": outcome_residuals}))
    return pd.concat(tables).dropna().reset_index(drop=True)
