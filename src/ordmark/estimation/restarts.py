"""Running the restart strategies, which look for a lower optimum where weak data often have a second one."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, FloatArray
from ordmark.estimation.optimizer import Optimizer, OptimizerOptions
from ordmark.estimation.restart_strategies import RESTART_STRATEGIES, LocalOptimum, RestartStrategy, StartSequence
from ordmark.estimation.scaling import ParameterScaling, shift_coordinate
from ordmark.integration import MarginalLikelihood
from ordmark.spec import ParameterRole

logger = logging.getLogger(__name__)

FIX_SDS_FIRST = "fix_sds_first"  # the one strategy that runs before an optimum is known
RESTART_NAMES = (FIX_SDS_FIRST, *(strategy.name for strategy in RESTART_STRATEGIES))

SCREENING_TOLERANCE = 0.05  # of the coarse search from a start
PRUNE_DELTA_OFV = 3  # a coarse search that ends this far above the optimum ends its sequence of starts
CONFIRMATION_OPTIONS = OptimizerOptions(tolerance=0.01, max_iterations=20)
MIN_RESTART_DECREASE = 0.05  # beyond the integration error, for a point to count as a different optimum
PROGRESS_LABEL = "Looking for a second optimum"


class RestartResult(NamedTuple):
    """What the strategy ``name`` did: it searched from ``start_count`` starts, and perhaps found a ``lower_point``."""

    name: str
    start_count: int
    lower_point: MarginalLikelihood | None


def find_lower_optimum(optimum: LocalOptimum) -> MarginalLikelihood | None:
    """Run the enabled strategies in order, and return the first point that is clearly below ``optimum``."""
    for strategy in RESTART_STRATEGIES:
        if strategy.name in optimum.scaling.context.disabled_restarts:
            continue
        result = run_strategy(strategy, optimum)
        _log_result(result, optimum.point)
        if result.lower_point is not None:
            return result.lower_point
    return None


def run_strategy(strategy: RestartStrategy, optimum: LocalOptimum) -> RestartResult:
    """Search from the starts that ``strategy`` proposes for ``optimum``, until one leads to a lower OFV."""
    start_count = 0
    for sequence in strategy.propose_starts(optimum):
        sequence_start_count, lower_point = _search_sequence(sequence, optimum)
        start_count += sequence_start_count
        if lower_point is not None:
            return RestartResult(strategy.name, start_count, lower_point)
    return RestartResult(strategy.name, start_count, None)


def restart_with_sds_fixed(
    optimizer: Optimizer, options: OptimizerOptions, start: MarginalLikelihood, end: MarginalLikelihood
) -> RestartResult:
    """Repeat the search of ``optimizer`` that led from ``start`` to ``end``, if an SD may have misled it.

    The other parameters are optimized first, and then all of them, each under ``options``.
    """
    if FIX_SDS_FIRST in optimizer.scaling.context.disabled_restarts:
        return RestartResult(FIX_SDS_FIRST, 0, None)
    is_misleading = _find_misleading_sds(optimizer.scaling, end.coordinates)
    if not is_misleading.any():
        return RestartResult(FIX_SDS_FIRST, 0, None)
    point = optimizer.run_trust_region(start, options, is_free=~is_misleading).point
    point = optimizer.run_trust_region(point, options).point
    result = RestartResult(FIX_SDS_FIRST, 1, point if point.ofv < end.ofv else None)
    _log_result(result, end)
    return result


def _search_sequence(sequence: StartSequence, optimum: LocalOptimum) -> tuple[int, MarginalLikelihood | None]:
    """Search from each start of ``sequence``. Return the number tried, and any point clearly below ``optimum``.

    The coarse integrator screens a start with one coordinate fixed. The intermediate one confirms it with all free.
    """
    stages = optimum.stages
    screener = Optimizer(stages.coarse, optimum.scaling, PROGRESS_LABEL)
    confirmer = Optimizer(stages.intermediate, optimum.scaling, PROGRESS_LABEL)
    target_ofv = optimum.point.ofv - MIN_RESTART_DECREASE - (optimum.point.ofv_error or 0)
    is_free = np.arange(len(optimum.point.coordinates)) != sequence.fixed_index
    start_count = 0
    for start in sequence.starts:
        if np.isinf(start.point.ofv):
            continue
        start_count += 1
        screening_options = OptimizerOptions(SCREENING_TOLERANCE, start.max_iterations)
        point = screener.run_trust_region(start.point, screening_options, is_free=is_free).point
        if point.ofv > optimum.point.ofv + PRUNE_DELTA_OFV:
            break
        point = stages.intermediate(point.coordinates, point)
        point = confirmer.run_trust_region(point, replace(CONFIRMATION_OPTIONS, target_ofv=target_ofv)).point
        if point.ofv < target_ofv:
            return start_count, point
    return start_count, None


def _find_misleading_sds(scaling: ParameterScaling, coordinates: FloatArray) -> BoolArray:
    """Return whether each of ``coordinates`` is an SD that may have led a search on ``scaling`` to another optimum.

    Such an SD has diverged, or acts only through a factor that has changed sign, as in ``slope * exp(eta)``.
    """
    space = scaling.space
    is_misleading = np.arange(len(coordinates)) == scaling.find_diverged_sd(coordinates)
    has_changed_sign = (coordinates * space.compute_initial_coordinates() < 0) & ~space.is_bounded
    for factor_index in np.flatnonzero(has_changed_sign).tolist():
        without_factor = coordinates.copy()
        without_factor[factor_index] = 0
        base_links = scaling.compute_links(without_factor)
        for sd_index in np.flatnonzero(space.has_role(ParameterRole.SD)).tolist():
            if scaling.compute_rms_link_change(base_links, shift_coordinate(without_factor, sd_index, 1)) == 0:
                is_misleading[sd_index] = True
    return is_misleading


def _log_result(result: RestartResult, incumbent: MarginalLikelihood) -> None:
    """Log ``result`` beside the OFV of ``incumbent``, unless its strategy had no start."""
    if result.lower_point is not None:
        message = "Restart %s lowered the OFV from %.3f to %.3f (starts: %d)"
        logger.info(message, result.name, incumbent.ofv, result.lower_point.ofv, result.start_count)
    elif result.start_count:
        logger.info("Restart %s found no OFV below %.3f (starts: %d)", result.name, incumbent.ofv, result.start_count)
