"""The p-value of a likelihood-ratio test, also where the null hypothesis puts parameters on their bounds."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ordmark.arrays import FloatArray
from ordmark.families import get_outcome_families
from ordmark.fits.account import OutcomeAccount
from ordmark.fits.fit import Fit
from ordmark.spec import Outcome, format_sd_name


def compute_p_value(delta_ofv: ArrayLike, degrees_of_freedom: ArrayLike, boundary_count: int = 0) -> FloatArray:
    """Return the p-value of ``delta_ofv`` for ``degrees_of_freedom`` parameters, ``boundary_count`` of them on a bound.

    Under the null hypothesis each of those is estimated on its bound with probability 1/2, so the statistic is a
    binomial mixture of chi-squares (Self and Liang, 1987). That is exact for one such parameter, and for several
    uncorrelated ones.
    """
    from scipy.special import chdtrc

    statistic = np.maximum(delta_ofv, 0)
    p_value = np.zeros(np.shape(statistic))
    for count_on_bound in range(boundary_count + 1):
        free_count = np.subtract(degrees_of_freedom, count_on_bound)
        chi_square_tail = chdtrc(np.maximum(free_count, 1), statistic)
        point_mass_tail = 1 - np.sign(statistic)  # with no degree of freedom, all the mass is at 0
        weight = math.comb(boundary_count, count_on_bound) / 2**boundary_count
        p_value += weight * np.where(free_count > 0, chi_square_tail, point_mass_tail)
    return p_value


def count_boundary_parameters(smaller: Fit, larger: Fit) -> int:
    """Return how many free parameters of ``larger`` lie on a bound in the model of ``smaller``."""
    free_names = set(larger.covariance.index)
    fixed_on_bound = [
        entry
        for entry in smaller.entries
        if entry.status == "fixed" and entry.name in free_names and entry.estimate in _find_bounds(entry.name, larger)
    ]
    # Counting the effects, and not matching their names, allows one to be renamed.
    added_sds = (_list_sd_names(larger) & free_names) - set(smaller.estimates)
    removed_sds = _list_sd_names(smaller) - set(larger.estimates)
    outcome_pairs = zip(sort_outcomes(smaller), sort_outcomes(larger), strict=True)
    added_component_count = sum(
        _count_added_components(
            smaller.model.outcome[smaller_outcome.name],
            larger.model.outcome[larger_outcome.name],
            level_count=len(larger_outcome.levels),
        )
        for smaller_outcome, larger_outcome in outcome_pairs
    )
    return len(fixed_on_bound) + max(len(added_sds) - len(removed_sds), 0) + added_component_count


def _list_sd_names(fit: Fit) -> set[str]:
    """Return the names of the SDs of the random effects of ``fit``."""
    return {format_sd_name(effect) for effect in fit.individuals.effects}


def _find_bounds(name: str, fit: Fit) -> list[float]:
    """Return the bounds of parameter ``name`` of ``fit``, at which another model can fix it."""
    declared = fit.model.parameters.get(name)
    bounds = [declared.lower, declared.upper] if declared else []
    for effect, random_effect in fit.model.random.items():
        if name == format_sd_name(effect):
            bounds += [random_effect.lower, random_effect.upper]
    return bounds


def sort_outcomes(fit: Fit) -> list[OutcomeAccount]:
    """Return the outcomes of ``fit`` in an order that is the same for any fit of the same scores."""
    return sorted(fit.account.outcomes, key=lambda outcome: outcome.fingerprint)


def _count_added_components(smaller: Outcome, larger: Outcome, level_count: int) -> int:
    """Return how many quantities are 0 in ``smaller`` and free in ``larger``, outcomes with ``level_count`` levels.

    These are the unaffected proportion, the METs that proportional odds lacks, and additional transitions of a CTMM.
    """
    count = get_outcome_families(larger)[-1].count_boundary_parameters(smaller, larger, level_count)
    if larger.unaffected and not smaller.unaffected:
        count += 1
    return count
