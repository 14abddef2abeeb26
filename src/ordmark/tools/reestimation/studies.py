"""The worker that simulates a study of any size from one model, and fits another model to it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from ordmark.arrays import IntArray
from ordmark.data import Table, stratify_subjects
from ordmark.errors import InputError
from ordmark.model import EstimationProblem, ParameterSpace, build_problem_from_table
from ordmark.simulation import ParameterSets, SimulationInput, build_simulator
from ordmark.spec import Method, Model

if TYPE_CHECKING:
    from ordmark.simulation import ReplicateWriter, StudySimulator


class ReestimationTask(NamedTuple):
    """One simulated study, and the analysis that is fitted to it."""

    analysis_name: str
    subject_count: int
    replicate_number: int
    is_null: bool = False  # whether the study is simulated under the null hypothesis


@dataclass(frozen=True)
class ReestimationWorker:
    """Executes tasks. A study does not depend on the task's analysis, so all analyses are fitted to the same studies.

    Attributes:
        inputs: The true model and the design.
        analysis_models: The models to fit, by name.
        method: The method of integration.
        stratum_columns: The columns whose strata keep their proportions at each size.
        null_values: The tested parameters' values under the null hypothesis. If there are any, a task is a
            likelihood-ratio test, and otherwise it is a fit with standard errors.
        seed: Together with a task's size and replicate number, it determines the study.
    """

    inputs: SimulationInput
    analysis_models: dict[str, Model]
    method: Method
    stratum_columns: tuple[str, ...]
    null_values: dict[str, float]
    seed: int

    @cached_property
    def stratum_indices(self) -> IntArray:
        """The stratum of each subject in the design."""
        return stratify_subjects(self.inputs.dataset.subject_records, self.stratum_columns)[0]

    @cached_property
    def true_simulator(self) -> "StudySimulator":
        """The simulator of the design with the true values."""
        return build_simulator(self.inputs, 1, self.seed)

    @cached_property
    def null_simulator(self) -> "StudySimulator":
        """The simulator of the design under the null hypothesis."""
        null_space = _fix_parameters_at_values(self.inputs.model.parameter_space, self.null_values)
        return replace(self.true_simulator, parameters=ParameterSets.from_space(null_space))

    @cached_property
    def replicate_writer(self) -> "ReplicateWriter":
        """The writer that turns simulated paths into rows that can be fitted."""
        from ordmark.simulation import ReplicateWriter

        return ReplicateWriter(self.inputs.model, self.inputs.dataset, with_covariates=True)

    def simulate_study(self, subject_count: int, replicate_number: int, *, is_null: bool) -> pd.DataFrame:
        """Return the rows of study ``replicate_number``, with ``subject_count`` subjects. ``is_null`` sets the values.

        The study consists of complete copies of the design, and a remainder that is a systematic sample of its
        subjects, so that the strata keep their proportions.
        """
        rng = np.random.default_rng([self.seed, subject_count, replicate_number])
        design_size = len(self.stratum_indices)
        copy_count, remainder = divmod(subject_count, design_size)
        shuffled_by_stratum = np.lexsort((rng.random(design_size), self.stratum_indices))
        simulator = replace(
            self.null_simulator if is_null else self.true_simulator,
            replicate_count=copy_count + 1 if remainder else copy_count,
            seed=int(rng.integers(2**63)),
        )
        rows = pd.concat(simulator.map_blocks(self.replicate_writer.write_block), ignore_index=True)

        id_column = str(self.inputs.dataset.records.table.subject_column)
        copy_indices = rows.pop("replicate") - 1
        subject_indices = copy_indices * design_size + rows[id_column].cat.codes
        sample_positions = (np.arange(remainder) + rng.random()) * design_size / max(remainder, 1)
        remainder_start = copy_count * design_size
        sampled_indices = remainder_start + shuffled_by_stratum[sample_positions.astype(int)]
        is_included = (subject_indices < remainder_start) | subject_indices.isin(sampled_indices)
        return rows.assign(**{id_column: subject_indices + 1})[is_included]

    def build_study_problem(self, task: ReestimationTask) -> EstimationProblem:
        """Return the analysis model of ``task``, bound to its simulated study."""
        rows = self.simulate_study(task.subject_count, task.replicate_number, is_null=task.is_null)
        table = replace(Table.from_frame(rows), source="a simulated study")
        return build_problem_from_table(self.analysis_models[task.analysis_name], table)

    def __call__(self, task: ReestimationTask) -> dict[str, Any]:
        """Return the result of ``task``, which has the keys that `classify_refit` reads even if it failed."""
        try:
            problem = self.build_study_problem(task)
            if self.null_values:
                return self._test_null_hypothesis(problem)
            return self._estimate_parameters(problem)
        except InputError as error:
            return {"failure": str(error), "doubts": {}}

    def _estimate_parameters(self, problem: EstimationProblem) -> dict[str, Any]:
        """Return the fit of ``problem``. Its "entries" are each free parameter's name, estimate, SE and limits."""
        from ordmark.estimation import fit_problem

        fit = fit_problem(problem, self.method, covariance="information", check_exact=False)
        entries = [entry for entry in fit.entries if entry.status != "fixed"]
        return {
            "failure": "" if fit.converged else fit.diagnoses[0],
            "doubts": {entry.name: entry.status for entry in entries if entry.status not in ("estimated", "profiled")},
            "entries": [(entry.name, entry.estimate, entry.se, entry.lower, entry.upper) for entry in entries],
        }

    def _test_null_hypothesis(self, problem: EstimationProblem) -> dict[str, Any]:
        """Return the test of the null values in ``problem``. Its "gain" is the likelihood-ratio statistic."""
        from ordmark.estimation import EstimationContext, choose_initial_space, refit_model

        context = EstimationContext(problem)
        method = self.method.resolve_defaults(len(problem.parameter_space.active_effect_indices))
        full_fit = refit_model(context, method, choose_initial_space(context))
        if full_fit["failure"]:
            return dict(full_fit)

        fitted_space = problem.parameter_space.with_initial_values(np.array(list(full_fit["estimates"].values())))
        null_space = _fix_parameters_at_values(fitted_space, self.null_values)
        null_context = EstimationContext(replace(problem, parameter_space=null_space))
        null_fit = refit_model(null_context, method, null_space)
        return {
            "failure": null_fit["failure"],
            "doubts": null_fit["doubts"] | full_fit["doubts"],
            "gain": max(null_fit["ofv"] - full_fit["ofv"], 0),
        }


def _fix_parameters_at_values(space: ParameterSpace, fixed_values: dict[str, float]) -> ParameterSpace:
    """Return ``space`` with the parameters in ``fixed_values`` fixed at those values."""
    defaults = zip(space.names, space.initial_values, strict=True)
    values = np.array([fixed_values.get(name, default) for name, default in defaults])
    return space.with_initial_values(values).fix_parameters(np.isin(space.names, list(fixed_values)))
