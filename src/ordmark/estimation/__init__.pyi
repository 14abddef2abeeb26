from .conditional_effects import draw_conditional_effects
from .context import EstimationContext
from .covariance import NORMAL_QUANTILE_975, compute_coordinate_covariance
from .fitting import evaluate_problem, fit_problem, reevaluate_fit
from .initial_values import choose_initial_space
from .maximization import Maximizer, SearchStart
from .optimizer import Optimizer, OptimizerOptions
from .optimum import Optimum, has_full_covariance
from .orthogonalization import orthogonalize_space
from .parameter_draws import ParameterSampler
from .profile_search import PROFILE_ROOT_STEP, ProfileNode, ProfileSide
from .refitting import RefitResult, refit_model
from .sampler_builder import build_parameter_sampler
from .scaling import ParameterScaling

__all__ = [
    "NORMAL_QUANTILE_975",
    "PROFILE_ROOT_STEP",
    "EstimationContext",
    "Maximizer",
    "Optimizer",
    "OptimizerOptions",
    "Optimum",
    "ParameterSampler",
    "ParameterScaling",
    "ProfileNode",
    "ProfileSide",
    "RefitResult",
    "SearchStart",
    "build_parameter_sampler",
    "choose_initial_space",
    "compute_coordinate_covariance",
    "draw_conditional_effects",
    "evaluate_problem",
    "fit_problem",
    "has_full_covariance",
    "orthogonalize_space",
    "reevaluate_fit",
    "refit_model",
]
