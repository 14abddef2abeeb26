"""The integrators that a method uses at each stage of a fit, from coarse to final."""

from dataclasses import replace
from typing import NamedTuple

from ordmark.integration.adaptive import AdaptiveIntegrator, IntegrationScheme
from ordmark.integration.importance_sampling import ImportanceSamplingScheme
from ordmark.integration.integrator import FixedEffectsIntegrator, Integrator
from ordmark.integration.lattice import LatticeScheme
from ordmark.integration.quadrature import GaussHermiteIntegrator
from ordmark.likelihood import ConditionalLikelihood
from ordmark.model import ParameterSpace
from ordmark.spec import Method

# Each tuple has the schemes of the coarse, intermediate and final stages.
SAMPLING_SCHEMES = (
    ImportanceSamplingScheme(tolerance=0.3, min_samples=64, max_samples=256),
    ImportanceSamplingScheme(tolerance=0.06, min_samples=128, max_samples=2048),
    ImportanceSamplingScheme(tolerance=0.007, min_samples=512, max_samples=32768),
)
# A lattice cannot miss a curved tail, but it needs too many nodes for more than 4 random effects.
AUTO_SCHEMES_BY_DIMENSION: dict[int, tuple[IntegrationScheme, ...]] = {
    1: (
        LatticeScheme(tolerance=2e-2, initial_spacing=1.4, max_log_density_drop=6),
        LatticeScheme(tolerance=1e-5, initial_spacing=0.9, max_log_density_drop=14),
        LatticeScheme(tolerance=1e-5, initial_spacing=0.9, max_log_density_drop=14),
    ),
    2: (
        LatticeScheme(tolerance=5e-2, initial_spacing=1.6, max_log_density_drop=5),
        LatticeScheme(tolerance=1e-3, initial_spacing=1.1, max_log_density_drop=9),
        LatticeScheme(tolerance=3e-4, initial_spacing=1.1, max_log_density_drop=10),
    ),
    3: (
        LatticeScheme(tolerance=1e-1, initial_spacing=1.8, max_log_density_drop=5),
        LatticeScheme(tolerance=3e-3, initial_spacing=1.3, max_log_density_drop=9),
        LatticeScheme(tolerance=3e-3, initial_spacing=1.3, max_log_density_drop=9),
    ),
    4: (
        *SAMPLING_SCHEMES[:2],
        LatticeScheme(tolerance=1.2e-2, initial_spacing=1.5, max_log_density_drop=8.5),
    ),
}
COARSE_NODES_PER_AXIS = 7  # the most that quadrature uses in the coarse stage
COMPRESSION_TOLERANCE_DIVISOR = 20  # the likelihood's compression error is this many times below the final tolerance


class IntegratorStages(NamedTuple):
    """The integrators of one method, in order of accuracy. Stages that need not differ compare equal."""

    coarse: Integrator  # far from the optimum
    intermediate: Integrator  # near the optimum
    final: Integrator  # for the last steps and the reported OFV

    @property
    def covariance_stage(self) -> Integrator:
        """The stage whose Hessian gives the standard errors.

        Importance sampling needs its final stage. With few samples in many dimensions, it underestimates the posterior
        variance of the gradient, and so the standard errors.
        """
        if isinstance(self.final, AdaptiveIntegrator) and isinstance(self.final.scheme, ImportanceSamplingScheme):
            return self.final
        return self.intermediate


def build_integrator_stages(
    method: Method, likelihood: ConditionalLikelihood, space: ParameterSpace
) -> IntegratorStages:
    """Return the integrators with which ``method`` integrates ``likelihood`` over the random effects of ``space``."""
    axis_count = len(space.active_effect_indices)
    if axis_count == 0:
        integrator = FixedEffectsIntegrator(likelihood, space)
        return IntegratorStages(coarse=integrator, intermediate=integrator, final=integrator)
    if method.name in ("laplace", "quadrature"):
        final = GaussHermiteIntegrator(likelihood, space, nodes_per_axis=method.nodes or 1)
        coarse = replace(final, nodes_per_axis=min(final.nodes_per_axis, COARSE_NODES_PER_AXIS))
        return IntegratorStages(coarse=coarse, intermediate=final, final=final)
    schemes = _select_schemes(method, axis_count)
    compression_tolerance = schemes[-1].tolerance / COMPRESSION_TOLERANCE_DIVISOR
    return IntegratorStages._make(
        AdaptiveIntegrator(likelihood, space, scheme, compression_tolerance) for scheme in schemes
    )


def _select_schemes(method: Method, axis_count: int) -> tuple[IntegrationScheme, ...]:
    """Return the scheme of each stage of an adaptive ``method``, for ``axis_count`` random effects."""
    if method.name == "auto" and axis_count in AUTO_SCHEMES_BY_DIMENSION:
        return AUTO_SCHEMES_BY_DIMENSION[axis_count]
    schemes = tuple(replace(scheme, seed=method.seed) for scheme in SAMPLING_SCHEMES)
    sample_count = method.samples
    if sample_count is None:
        return schemes
    # The final stage takes exactly the specified count, and the earlier stages take no more.
    earlier_schemes = [
        replace(
            scheme, min_samples=min(scheme.min_samples, sample_count), max_samples=min(scheme.max_samples, sample_count)
        )
        for scheme in schemes[:-1]
    ]
    final_scheme = replace(schemes[-1], tolerance=0, min_samples=sample_count, max_samples=sample_count)
    return (*earlier_schemes, final_scheme)
