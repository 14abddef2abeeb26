"""Forward selection and backward elimination of covariate relations, by likelihood-ratio tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from ordmark.execution import TaskRunner
from ordmark.fits import Fit, compute_p_value, restore_table
from ordmark.model import EstimationProblem, build_problem_from_table
from ordmark.tools.covariate_search.relations import CovariateRelation, add_covariate_relations
from ordmark.tools.refit_options import classify_refit

if TYPE_CHECKING:
    from ordmark.estimation import RefitResult

SEARCH_LOG_COLUMNS = ["step", "direction", "covariate", "on", "ofv", "gain", "df", "p_value", "chosen", "remark"]


class CandidateTask(NamedTuple):
    """One fit of the search: the base model with the relations at ``relation_indices``, from ``initial_values``."""

    relation_indices: list[int]
    initial_values: dict[str, float]


@dataclass(frozen=True)
class CandidateFitter:
    """Fits the model of ``base_fit`` with subsets of ``relations``."""

    base_fit: Fit
    relations: list[CovariateRelation]

    def build_candidate_problem(
        self, relation_indices: Sequence[int], initial_values: Mapping[str, float]
    ) -> EstimationProblem:
        """Return the base problem with the relations at ``relation_indices``, starting from any ``initial_values``."""
        relations = [self.relations[index] for index in relation_indices]
        model = add_covariate_relations(self.base_fit.fitted_model, relations, initial_values)
        problem = build_problem_from_table(model, restore_table(self.base_fit))
        space = problem.parameter_space
        defaults = zip(space.names, space.initial_values, strict=True)
        values = np.array([initial_values.get(name, default) for name, default in defaults])
        return replace(problem, parameter_space=space.with_initial_values(values))

    def __call__(self, task: CandidateTask) -> "RefitResult":
        """Return the fit of the candidate model ``task``."""
        from ordmark.estimation import EstimationContext, refit_model

        problem = self.build_candidate_problem(task.relation_indices, task.initial_values)
        return refit_model(EstimationContext(problem), self.base_fit.method, problem.parameter_space)


class StepwiseSelection:
    """The state of a search over the relations of ``fitter``, whose fits are executed by ``runner``.

    Attributes:
        included_indices: The relations in the current model.
        ofv: The OFV of that model.
        estimates: Its estimates, from which the next fits start.
    """

    def __init__(self, fitter: CandidateFitter, runner: TaskRunner[CandidateFitter]) -> None:
        self._relations = fitter.relations
        self._runner = runner
        self._step_count = 0
        self._log_rows: list[dict[str, Any]] = []
        self.included_indices: set[int] = set()
        self.ofv = fitter.base_fit.ofv
        self.estimates = fitter.base_fit.estimates

    @property
    def log(self) -> pd.DataFrame:
        """Every test so far. Within a step, the first candidate to be added or removed comes first."""
        return pd.DataFrame(self._log_rows, columns=SEARCH_LOG_COLUMNS)

    def run_steps(self, direction: str, significance_level: float) -> None:
        """Add or remove relations until ``significance_level`` stops it. ``direction`` is "forward" or "backward"."""
        has_changed = True
        while has_changed:
            has_changed = self._run_step(direction, significance_level)

    def _run_step(self, direction: str, significance_level: float) -> bool:
        """Test every candidate in ``direction`` at ``significance_level``, and return whether the model changed."""
        is_forward = direction == "forward"
        excluded_indices = set(range(len(self._relations))) - self.included_indices
        candidate_indices = sorted(excluded_indices if is_forward else self.included_indices)
        if not candidate_indices:
            return False
        self._step_count += 1
        results = self._fit_candidates(candidate_indices, direction)

        tests = self._compute_tests(results, is_forward=is_forward)
        first_p_value = tests["p_value"].iloc[0]  # NaN if every fit failed, and then neither comparison holds
        is_accepted = first_p_value < significance_level if is_forward else first_p_value > significance_level
        chosen_index = int(tests.index[0]) if is_accepted else None
        for index, test in zip(tests.index, tests.to_dict("records"), strict=True):
            _, cause = classify_refit(results[index])
            self._log_rows.append(
                {
                    "step": self._step_count,
                    "direction": direction,
                    "covariate": self._relations[index].covariate.column,
                    "on": self._relations[index].target,
                    "ofv": results[index]["ofv"],
                    "gain": test["gain"],
                    "df": test["df"],
                    "p_value": test["p_value"],
                    "chosen": index == chosen_index,
                    "remark": cause,
                }
            )
        if chosen_index is None:
            return False
        self.included_indices ^= {chosen_index}
        self.ofv = results[chosen_index]["ofv"]
        self.estimates = results[chosen_index]["estimates"]
        return True

    def _fit_candidates(self, candidate_indices: list[int], direction: str) -> dict[int, "RefitResult"]:
        """Return the fit of the current model with each of ``candidate_indices`` added or removed, by ``direction``."""
        tasks = {
            f"{self._step_count}-{index}": CandidateTask(sorted(self.included_indices ^ {index}), self.estimates)
            for index in candidate_indices
        }
        results = self._runner.run_tasks(tasks, f"Step {self._step_count}, {direction}")
        return dict(zip(candidate_indices, results, strict=True))

    def _compute_tests(self, results: dict[int, "RefitResult"], *, is_forward: bool) -> pd.DataFrame:
        """Return the "gain", "df" and "p_value" of each relation in ``results``, with failed fits last.

        The most significant relation is first if ``is_forward``, and otherwise the least significant.
        """
        ofvs = np.array([np.nan if result["failure"] else result["ofv"] for result in results.values()])
        gains = self.ofv - ofvs if is_forward else ofvs - self.ofv
        degrees_of_freedom = np.array([len(self._relations[index].terms_by_parameter) for index in results])
        columns = {"gain": gains, "df": degrees_of_freedom, "p_value": compute_p_value(gains, degrees_of_freedom)}
        tests = pd.DataFrame(columns, index=list(results))
        # The p-value of a large gain underflows to 0, so the gain breaks ties.
        return tests.sort_values(["p_value", "gain"], ascending=[is_forward, not is_forward])
