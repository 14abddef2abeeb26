"""Draws of a fit's parameters, for `simulate`, `predict` and `trial`."""

import numpy as np
import pandas as pd

from ordmark.data import FilePath
from ordmark.errors import InputError, format_list
from ordmark.fits import Fit, prepare_problem
from ordmark.output import Analysis
from ordmark.simulation import RandomStream, make_rng
from ordmark.tools.analysis_loading import load_analysis
from ordmark.tools.resampling import ResamplingResult


def load_resampling_draws(fit: Fit | None, source: ResamplingResult | FilePath | None) -> pd.DataFrame | None:
    """Return the draws of ``source``, which is a bootstrap or SIR of ``fit``, or its directory.

    Returns None if ``source`` is None. Raises `InputError` if it belongs to another fit, or leaves a parameter
    undetermined.
    """
    if source is None:
        return None
    analysis = source if isinstance(source, Analysis) else load_analysis(source)
    if not (
        isinstance(analysis, ResamplingResult)
        and fit
        and analysis.source_fit_digest == fit.digest
        and len(analysis.draws)
    ):
        raise InputError("Draws must come from a bootstrap or SIR of this same fit. Run one on it, and name that.")
    table = analysis.parameters
    has_no_limits = table["wald_se"].notna() & table["lower"].isna() & table["upper"].isna()
    undetermined = list(table.index[has_no_limits])
    if undetermined:
        raise InputError(
            f"Too many of these samples do not determine {format_list(undetermined)}, so intervals would be too "
            "narrow. Bootstrap within strata (--by) so that every sample does, or use SIR."
        )
    return analysis.draws


def draw_parameters(fit: Fit | None, resampling_draws: pd.DataFrame | None, draw_count: int, seed: int) -> pd.DataFrame:
    """Return ``draw_count`` rows of values of the parameters of ``fit``, drawn under ``seed``.

    They come from ``resampling_draws`` if given, or else from the draws that a shareable fit stores, or else from the
    fit's likelihood. Stored draws are shuffled, and repeated if there are too few.
    """
    if fit is None or not fit.converged or not fit.n_parameters:
        raise InputError("Parameter uncertainty needs a fit that converged and has estimated parameters.")
    rng = make_rng(seed, RandomStream.PARAMETERS)
    if resampling_draws is None and fit.study_summary:
        resampling_draws = pd.DataFrame(fit.study_summary.parameter_draws)
    if resampling_draws is not None:
        missing_names = [name for name in fit.covariance.index if name not in resampling_draws]
        if missing_names:
            raise InputError(
                f"These draws hold {format_list(missing_names)} at the estimates, so intervals would be too narrow. "
                "Run sir again with --overwrite."
            )
        rows = np.resize(rng.permutation(len(resampling_draws)), draw_count)
        return resampling_draws.iloc[rows].reset_index(drop=True)
    from ordmark.estimation import build_parameter_sampler

    sampler = build_parameter_sampler(prepare_problem(fit, None), fit)
    return pd.DataFrame(sampler.draw_values(draw_count, rng), columns=list(sampler.space.names))
