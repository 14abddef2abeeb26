"""Adjusting the model's values to a start from which a search can make progress."""

import numpy as np

from ordmark.estimation.context import EstimationContext
from ordmark.estimation.scaling import ParameterScaling, shift_coordinate
from ordmark.integration import build_integrator_stages
from ordmark.model import ParameterSpace
from ordmark.spec import Method, ParameterRole

INACTIVE_PARAMETER_VALUE = 0.1  # replaces a 0 at which the parameter moves no predictor
RESCALING_FACTORS = (1e-1, 1e-3, 1e1)
MAX_LINK_EXCESS = 0.05  # values whose `ParameterScaling.compute_link_excess` is larger are rescaled
MIN_EXCESS_DECREASE = 1e-3
MIN_INITIAL_LINK_SD = 0.03  # an SD that spreads the links less has almost no gradient
TARGET_INITIAL_LINK_SD = 0.3


def choose_initial_space(context: EstimationContext) -> ParameterSpace:
    """Return the parameter space of ``context``, at the model's values or at adjusted ones that fit better."""

    def compute_typical_ofv(space: ParameterSpace) -> float:
        """Return the OFV at the initial values of ``space``, with every random effect at 0."""
        subjects = np.arange(len(context.zero_eta))
        return -2 * context.likelihood(space.initial_values, subjects, context.zero_eta)[0].sum()

    def compute_laplace_ofv(space: ParameterSpace) -> float:
        """Return the OFV at the initial values of ``space``, by Laplace's approximation."""
        integrator = build_integrator_stages(Method("laplace"), context.likelihood, space).final
        return integrator(space.compute_initial_coordinates()).ofv

    space = context.problem.parameter_space
    space = space.with_initial_values(space.compute_values(space.compute_initial_coordinates()))  # inside the bounds
    space = _activate_parameters(ParameterScaling(context, space))
    for adjust_values in (_rescale_values, _inflate_small_sds):
        adjusted = adjust_values(ParameterScaling(context, space))
        if (adjusted.initial_values != space.initial_values).any():
            space = min(space, adjusted, key=compute_laplace_ofv)
    context.validate_values(space.initial_values)
    return min(space, _center_intercepts(context, space), key=compute_typical_ofv)


def _activate_parameters(scaling: ParameterScaling) -> ParameterSpace:
    """Move off 0 the parameters of ``scaling`` that have no effect there, such as both factors of a product."""
    space = scaling.space
    coordinates = space.compute_initial_coordinates()
    base_links = scaling.compute_links(coordinates)
    inactive_indices = [
        index
        for index in np.flatnonzero((coordinates == 0) & ~space.is_bounded).tolist()
        if scaling.compute_rms_link_change(base_links, shift_coordinate(coordinates, index, 1)) == 0
    ]
    coordinates[inactive_indices] = INACTIVE_PARAMETER_VALUE
    return space.with_initial_values(space.compute_values(coordinates))


def _rescale_values(scaling: ParameterScaling) -> ParameterSpace:
    """Multiply the values of ``scaling`` by powers of 10, one at a time, while they give implausible predictors."""
    space = scaling.space
    excess = scaling.compute_link_excess(space.compute_initial_coordinates())
    while excess > MAX_LINK_EXCESS:
        rescaled, decrease = _find_best_rescaling(scaling, space, excess)
        if decrease < MIN_EXCESS_DECREASE:
            break
        space = rescaled
        excess -= decrease
    return space


def _find_best_rescaling(
    scaling: ParameterScaling, space: ParameterSpace, excess: float
) -> tuple[ParameterSpace, float]:
    """Return ``space`` with one value rescaled, and how much that lowers the ``excess`` of the links of ``scaling``.

    The best rescaling has the largest decrease for each unit of its log factor.
    """
    best_rescaling = space, 0.0
    best_efficiency = -np.inf
    for index in np.flatnonzero(space.is_free).tolist():
        if space.roles[index] is ParameterRole.CORRELATION:
            continue
        for factor in RESCALING_FACTORS:
            values = space.initial_values.copy()
            values[index] *= factor
            if not space.lower_bounds[index] < values[index] < space.upper_bounds[index]:
                continue
            rescaled = space.with_initial_values(values)
            decrease = excess - scaling.compute_link_excess(rescaled.compute_initial_coordinates())
            efficiency = decrease / abs(np.log(factor))
            if efficiency > best_efficiency:
                best_rescaling = rescaled, decrease
                best_efficiency = efficiency
    return best_rescaling


def _inflate_small_sds(scaling: ParameterScaling) -> ParameterSpace:
    """Raise each SD of ``scaling`` that is so small, in the data's units, that it hardly moves the predictors."""
    space = scaling.space
    coordinates = space.compute_initial_coordinates()
    base_links = scaling.compute_links(coordinates)
    parameter_indices = np.flatnonzero(space.is_free)
    values = space.initial_values.copy()
    for coordinate_index in np.flatnonzero(space.has_role(ParameterRole.SD)).tolist():
        index = parameter_indices[coordinate_index]
        doubled = shift_coordinate(coordinates, coordinate_index, np.log(2))
        link_sd = scaling.compute_rms_link_change(base_links, doubled)
        if 0 < link_sd < MIN_INITIAL_LINK_SD:
            inflated_sd = values[index] * (TARGET_INITIAL_LINK_SD / link_sd)
            if inflated_sd < space.upper_bounds[index]:
                values[index] = inflated_sd
    return space.with_initial_values(values)


def _center_intercepts(context: EstimationContext, space: ParameterSpace) -> ParameterSpace:
    """Shift each intercept of ``space`` that is not declared in ``context``, to cancel its predictor's mean."""
    coordinates = space.compute_initial_coordinates()
    adjustable_names = set(space.free_names) - set(context.problem.model.parameters)
    all_predictors = context.compute_predictors(space.initial_values, context.zero_eta)
    for inputs, predictors in zip(context.term_inputs, all_predictors, strict=True):
        for term, predictor in zip(inputs.program.predictor_terms, predictors, strict=True):
            if term.has_added_effect:
                continue
            for name, sign in term.intercept_signs:
                if name in adjustable_names:
                    coordinates[space.free_names.index(name)] -= sign * predictor.mean()
                    adjustable_names.remove(name)
    return space.with_initial_values(space.compute_values(coordinates))
