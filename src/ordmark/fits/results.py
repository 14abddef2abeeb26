"""The stored results of an evaluation or a fit, and the quantities derived from them.

The modules that format, serialize and save results depend on these classes. `ordmark.fits.fit` depends on those
modules in turn, and adds their functions as methods of the public classes `Evaluation` and `Fit`.
Each table is built on access, so a caller cannot modify a result.
"""

import hashlib
import json
import math
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, Literal

import numpy as np
import pandas as pd

from ordmark.families import is_event_outcome
from ordmark.fits.account import Account
from ordmark.model import UsualVisits
from ordmark.spec import Method, Model, Parameter, format_correlation_name, format_sd_name

FIT_DIGEST_LENGTH = 16  # hexadecimal digits of SHA-256; saved analyses refer to their fit by this digest

ParameterStatus = Literal[
    "estimated", "fixed", "profiled", "boundary", "unbounded", "not identifiable", "irregular", "not converged"
]
OptionalFloatMatrix = tuple[tuple[float | None, ...], ...]


def compute_fit_digest(
    model_text: str, fingerprints: list[str], method: Method, ofv: float, estimates: dict[str, float]
) -> str:
    """Return the digest of a fit's ``model_text``, score ``fingerprints``, ``method``, ``ofv`` and ``estimates``.

    The definition must not change: format 1 stored no digest, so it is recomputed whenever such a fit is loaded.
    """
    text = json.dumps([model_text, fingerprints, str(method), ofv, estimates])
    return hashlib.sha256(text.encode()).hexdigest()[:FIT_DIGEST_LENGTH]


@dataclass(frozen=True)
class Estimate:
    """A parameter on its natural scale, with its standard error ``se`` and 95% interval ``lower`` to ``upper``."""

    name: str
    estimate: float
    status: ParameterStatus = "fixed"
    se: float | None = None
    lower: float | None = None
    upper: float | None = None


@dataclass(frozen=True)
class Individuals:
    """Results by subject. Each matrix has shape (subject, random effect).

    Attributes:
        ids: The ID of each subject that has a scored row.
        n_observations: The number of scored rows of each subject.
        ofv: Each subject's contribution to the OFV.
        effects: The names of the random effects.
        modes: The conditional modes.
        means: The conditional means.
        sds: The conditional standard deviations.
    """

    ids: tuple[str, ...]
    n_observations: tuple[int, ...]
    ofv: tuple[float, ...]
    effects: tuple[str, ...]
    modes: OptionalFloatMatrix
    means: OptionalFloatMatrix
    sds: OptionalFloatMatrix


@dataclass(frozen=True)
class StudySummary:
    """What a shareable fit stores instead of its rows.

    Attributes:
        usual_visits: The nominal visit schedule of each outcome.
        baseline: By outcome, the count of first scores at each level.
        exact_exits: By outcome and exit, whether most such exits had an exact time.
        dose_interval: The median time between a subject's dose events.
        exposure_ratios: By outcome and state, the exposure at visits divided by its mean.
        synthetic_covariates: By column, the values of the synthetic subjects.
        varying_covariates: The covariates that changed within a subject.
        parameter_draws: By parameter, draws from the uncertainty distribution.
    """

    usual_visits: tuple[UsualVisits, ...]
    baseline: dict[str, tuple[float, ...]]
    exact_exits: dict[str, dict[str, bool]]
    dose_interval: float | None
    exposure_ratios: dict[str, dict[str, float]]
    synthetic_covariates: dict[str, tuple[float | str | None, ...]]
    varying_covariates: tuple[str, ...]
    parameter_draws: dict[str, tuple[float, ...]]


@dataclass(frozen=True, kw_only=True, repr=False)
class EvaluationResults:
    """The fields and derived tables of an `Evaluation`, whose docstring describes the fields."""

    model: Model
    method: Method
    ofv: float
    ofv_error: float | None
    entries: tuple[Estimate, ...]
    account: Account
    individuals: Individuals
    notes: tuple[str, ...]
    seconds: float = field(compare=False)
    versions: dict[str, str]

    @property
    def n_subjects(self) -> int:
        """The number of subjects with a scored row."""
        return len(self.individuals.ids)

    @property
    def n_observations(self) -> int:
        """The number of scores in the likelihood."""
        return sum(outcome.scored for outcome in self.account.outcomes)

    @property
    def estimates(self) -> dict[str, float]:
        """Each parameter's value, by name."""
        return {entry.name: entry.estimate for entry in self.entries}

    @property
    def subjects(self) -> pd.DataFrame:
        """Each subject's contribution to the OFV, and the conditional mode, mean and SD of each random effect."""
        individuals = self.individuals
        matrices_by_statistic = {"mode": individuals.modes, "mean": individuals.means, "sd": individuals.sds}
        columns: dict[str, Any] = {"n_observations": individuals.n_observations, "ofv": individuals.ofv}
        for effect_index, effect in enumerate(individuals.effects):
            for statistic, matrix in matrices_by_statistic.items():
                columns[f"{statistic}({effect})"] = np.array([row[effect_index] for row in matrix], dtype=float)
        return pd.DataFrame(columns, index=pd.Index(individuals.ids, name="subject"))

    @property
    def random_effects(self) -> pd.DataFrame:
        """ETABAR, the mean of the modes, with its standard error and two-sided p-value, and the shrinkage in %.

        The shrinkage is ``100 * (1 - SD of the modes / SD of the random effect)``. A row is NaN if the SD of its
        random effect is 0, or has a status other than "estimated" or "fixed".
        """
        effects = list(self.individuals.effects)
        entries_by_name = {entry.name: entry for entry in self.entries}
        sd_entries = [entries_by_name[format_sd_name(effect)] for effect in effects]
        usable_sds = [entry.estimate if entry.status in ("estimated", "fixed") else 0 for entry in sd_entries]
        population_sds = pd.Series(usable_sds, index=effects, dtype=float)

        modes = pd.DataFrame(list(self.individuals.modes), columns=effects, dtype=float)
        etabars = modes.mean()
        standard_errors = modes.std(ddof=0).replace(0, np.nan) / math.sqrt(self.n_subjects)
        z_scores = (etabars / standard_errors).abs()
        p_values = z_scores.map(lambda z_score: math.erfc(z_score / math.sqrt(2)))
        shrinkage = 100 * (1 - modes.std(ddof=1) / population_sds.replace(0, np.nan))
        table = pd.DataFrame({"etabar": etabars, "se": standard_errors, "p_value": p_values, "shrinkage": shrinkage})
        return table.where(population_sds > 0, axis=0).rename_axis("effect")


@dataclass(frozen=True, kw_only=True, repr=False)
class FitResults(EvaluationResults):
    """The fields and derived tables of a `Fit`, whose docstring describes the fields."""

    converged: bool
    iterations: int
    covariance_method: str
    covariance_matrix: OptionalFloatMatrix
    held: tuple[str, ...]
    diagnoses: tuple[str, ...]
    estimated_by: Method
    estimation_ofv: float
    exact_ofv: float | None
    rows: pd.DataFrame = field(compare=False)
    study_summary: StudySummary | None = None
    digest: str = ""

    def __post_init__(self) -> None:
        if not self.digest:
            fingerprints = [outcome.fingerprint for outcome in self.account.outcomes]
            digest = compute_fit_digest(self.model.to_toml(), fingerprints, self.method, self.ofv, self.estimates)
            object.__setattr__(self, "digest", digest)

    @property
    def data(self) -> pd.DataFrame:
        """The rows that passed the filter, with all their columns."""
        return self.rows.copy()

    @property
    def n_parameters(self) -> int:
        """The number of parameters that are not fixed."""
        return len(self.covariance_matrix)

    @property
    def aic(self) -> float:
        """Akaike's information criterion, ``ofv + 2 * n_parameters``."""
        return self.ofv + 2 * self.n_parameters

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, ``ofv + log(n_subjects) * n_parameters``."""
        return self.ofv + math.log(self.n_subjects) * self.n_parameters

    @property
    def parameters(self) -> pd.DataFrame:
        """Estimate, standard error, RSE in %, 95% interval and status, by parameter."""
        entries = pd.DataFrame(self.entries).set_index("name").rename_axis("parameter")
        table = entries[["estimate", "se", "lower", "upper"]].astype(float)
        relative_standard_errors = 100 * table["se"] / table["estimate"].abs().replace(0, np.nan)
        table.insert(2, "rse", relative_standard_errors)
        return table.assign(status=entries["status"])

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance of the estimates on their natural scale, NaN for those without a standard error."""
        names = [entry.name for entry in self.entries if entry.status != "fixed"]
        return pd.DataFrame(list(self.covariance_matrix), index=names, columns=names, dtype=float)

    @property
    def correlation(self) -> pd.DataFrame:
        """The correlations of the estimates that have a standard error."""
        names = [entry.name for entry in self.entries if entry.se is not None]
        covariance = self.covariance.loc[names, names]
        standard_errors = np.sqrt(np.diag(covariance))
        return covariance / np.outer(standard_errors, standard_errors)

    @property
    def condition_number(self) -> float | None:
        """The largest eigenvalue of `correlation` over the smallest, or None unless it is positive definite."""
        eigenvalues = np.linalg.eigvalsh(self.correlation.to_numpy())
        if eigenvalues.size and eigenvalues[0] > 0:
            return float(eigenvalues[-1] / eigenvalues[0])
        return None

    @property
    def fitted_model(self) -> Model:
        """The model with the estimates as its values, and with each outcome's levels and step specified."""
        values = self.estimates
        fields = self.model.model_dump(exclude_defaults=True)
        for effect in self.individuals.effects:
            sd_name = format_sd_name(effect)
            fields["random"][effect]["sd"] = values[sd_name]
            if sd_name not in self.model.parameters:
                del values[sd_name]
        for name, value in values.items():
            declared_name = self._find_declared_name(name)
            declaration = self.model.parameters.get(declared_name, Parameter()).model_dump(exclude_defaults=True)
            fields.setdefault("parameters", {})[declared_name] = {**declaration, "value": value}
        for outcome in self.account.outcomes:
            if not is_event_outcome(outcome.family):
                fields["outcome"][outcome.name]["levels"] = outcome.levels
            if outcome.step is not None:
                fields["outcome"][outcome.name]["step"] = outcome.step
        return Model(**fields)

    def _find_declared_name(self, name: str) -> str:
        """Return the model's key for parameter ``name``. A correlation may list its effects in either order."""
        if name in self.model.parameters:
            return name
        for first_effect, second_effect in combinations(self.individuals.effects, 2):
            swapped_name = format_correlation_name(second_effect, first_effect)
            if name == format_correlation_name(first_effect, second_effect) and swapped_name in self.model.parameters:
                return swapped_name
        return name
