"""The conditional log-likelihood and its gradient, for pairs of a subject and a value of its random effects.

This is the only primitive that the integration and estimation layers need. Internally, a *result* is an array
(pair, 1 + parameter + effect): the log-likelihood, followed by its gradient.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray, is_group_end
from ordmark.likelihood.compression import RowCompressor, StateCompressedLikelihood
from ordmark.likelihood.mesh_refinement import MeshRefiner
from ordmark.likelihood.pooling import PooledLikelihood
from ordmark.likelihood.term import TermInputs, TermLikelihood
from ordmark.model import EstimationProblem, LikelihoodTerm
from ordmark.numerics import run_pipelined

MAX_TILES_PER_BATCH = 2**15  # bounds the memory of a call

# The outcome name and mixture component that a term belongs to, or None if it is outside every mixture.
MixtureBranch: TypeAlias = tuple[str, str] | None


class ConditionalLikelihood:
    """The log-likelihood of each subject given its random effects, summed over the terms of a problem.

    Attributes:
        terms: The evaluator of each term: exact, compressed or pooled.
        term_inputs: The inputs of each term's predictors.
        term_columns: For each term, the indices of its params among the parameters followed by the random effects.
        refiners: The mesh refiner or row compressor of each approximated term, by term index.
        subject_weights: The multiplicity (subject,) of each subject, which is 1 unless they are resampled.
    """

    def __init__(self, problem: EstimationProblem) -> None:
        """Build an evaluator for each term of ``problem``."""
        space = problem.parameter_space
        names = space.names + space.effect_names
        self.result_field_count = 1 + len(names)
        self.all_subjects = np.arange(len(problem.subject_indices))
        self.selected_subjects = self.all_subjects
        self.subject_weights = np.ones(len(self.all_subjects))

        self.term_columns = [
            np.array([names.index(name) for name in term.program.params_and_etas], dtype=int) for term in problem.terms
        ]
        self.term_result_fields = [np.r_[0, columns + 1] for columns in self.term_columns]
        self.has_random_effects = [bool((columns >= len(space.names)).any()) for columns in self.term_columns]
        self.mixture_branches = [_get_mixture_branch(term) for term in problem.terms]
        self.may_be_unaffected = {
            outcome.name: outcome.may_be_unaffected[problem.subject_indices]
            for outcome in problem.outcomes
            if outcome.may_be_unaffected is not None
        }

        self.terms: list[TermLikelihood | StateCompressedLikelihood | PooledLikelihood] = []
        self.term_inputs: list[TermInputs] = []
        self.refiners: dict[int, MeshRefiner | RowCompressor] = {}
        for term_index in range(len(problem.terms)):
            self._add_term(problem, term_index)
        # The last parameter values, and the result of `_sum_fixed_terms` at them.
        self._fixed_cache: tuple[FloatArray, dict[MixtureBranch, FloatArray]] | None = None

    def _add_term(self, problem: EstimationProblem, term_index: int) -> None:
        """Append the cheapest evaluator of term ``term_index`` of ``problem``, and register any refiner."""
        term = problem.terms[term_index]
        if term.transitions.is_integrated:
            mesh = MeshRefiner(problem, term)
            self.refiners[term_index] = mesh
            self.terms.append(mesh.likelihood)
            self.term_inputs.append(mesh.likelihood.inputs)
            return

        exact = TermLikelihood(problem, term, term.transitions.subintervals)
        self.term_inputs.append(exact.inputs)
        if not self.has_random_effects[term_index]:
            self.terms.append(PooledLikelihood.create_if_beneficial(exact) or exact)
            return

        compressor = RowCompressor.create_if_beneficial(term, exact)
        if compressor is None:
            self.terms.append(exact)
        else:
            self.refiners[term_index] = compressor
            self.terms.append(compressor.likelihood)

    @property
    def subject_count(self) -> int:
        return len(self.selected_subjects)

    def __call__(self, values: FloatArray, subject_index: IntArray, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the log-likelihood (pair,) and its gradient (pair, parameter + effect).

        Args:
            values: The parameter values (parameter,), which all pairs share.
            subject_index: The subject (pair,) of each pair.
            eta: The random effects (pair, effect) of each pair.
        """
        params_and_etas = _stack_params_and_etas(values, eta)
        subjects = self.selected_subjects[subject_index]
        totals = self._create_branch_totals(len(subjects))
        with np.errstate(invalid="ignore", over="ignore"):
            for branch, fixed_total in self._sum_fixed_terms(values).items():
                totals[branch] += fixed_total[subjects]
            for term_index, has_random_effects in enumerate(self.has_random_effects):
                if has_random_effects:
                    self._accumulate_term(totals, term_index, subjects, params_and_etas)
            for name, may_be_unaffected in self.may_be_unaffected.items():
                totals[None] += _mix_components(
                    totals[name, "affected"], totals[name, "unaffected"], may_be_unaffected[subjects]
                )
        return totals[None][:, 0].copy(), totals[None][:, 1:]

    def resample_subjects(self, counts: IntArray) -> "ConditionalLikelihood":
        """Return the likelihood of the subjects with positive ``counts``, renumbered from 0 and weighted by them.

        It keeps the current meshes and compressed rows, and does not refine them.
        """
        resampled = copy(self)
        resampled.selected_subjects = np.flatnonzero(counts)
        resampled.subject_weights = counts[counts > 0].astype(float)
        resampled.refiners = {}
        return resampled

    def refine_approximations(
        self, values: FloatArray, etas: Sequence[FloatArray], tolerance: float, compression_tolerance: float = 0
    ) -> bool:
        """Refine the meshes and the compressed rows, and return whether any changed.

        Args:
            values: The parameter values at which to measure the errors.
            etas: The random effects (subject, effect) at each of which to measure them.
            tolerance: The allowed error in the log-probability of one transition on a mesh.
            compression_tolerance: The allowed error in one subject's compressed rows, if above ``tolerance``.
        """
        is_changed = False
        for term_index, refiner in self.refiners.items():
            probes = [_stack_params_and_etas(values, eta)[:, self.term_columns[term_index]] for eta in etas]
            allowed_error = max(tolerance, compression_tolerance) if isinstance(refiner, RowCompressor) else tolerance
            is_changed |= refiner.refine_to_tolerance(probes, allowed_error)
            self.terms[term_index] = refiner.likelihood
            self._fixed_cache = None
        return is_changed

    def find_impossible_rows(
        self, problem: EstimationProblem, values: FloatArray, eta: FloatArray
    ) -> Iterator[tuple[str, IntArray]]:
        """Yield the outcome name of each term of ``problem``, and the indices of its records that have probability 0.

        The probabilities are those at ``values`` and ``eta`` (subject, effect).
        """
        params_and_etas = _stack_params_and_etas(values, eta)
        for term_index, term in enumerate(problem.terms):
            if term.mixture_component == "unaffected":
                continue
            transitions = term.transitions
            refiner = self.refiners.get(term_index)
            if isinstance(refiner, MeshRefiner):
                likelihood = refiner.likelihood
            else:  # compressed or pooled rows no longer correspond to records
                likelihood = TermLikelihood(problem, term, transitions.subintervals)
            chain_indices = likelihood.find_impossible_rows(params_and_etas[:, self.term_columns[term_index]])
            last_records = transitions.steps.row_index[is_group_end(transitions.chain_index)]
            yield term.outcome_name, last_records[chain_indices]

    def _create_branch_totals(self, pair_count: int) -> dict[MixtureBranch, FloatArray]:
        """Return a mapping in which every branch starts with a zero result for ``pair_count`` pairs."""
        return defaultdict(lambda: np.zeros((pair_count, self.result_field_count)))

    def _sum_fixed_terms(self, values: FloatArray) -> dict[MixtureBranch, FloatArray]:
        """Return each subject's result at ``values`` for the terms without random effects. It is cached."""
        if self._fixed_cache is None or not np.array_equal(values, self._fixed_cache[0]):
            totals = self._create_branch_totals(len(self.all_subjects))
            params = np.broadcast_to(values, (len(self.all_subjects), len(values)))
            for term_index, has_random_effects in enumerate(self.has_random_effects):
                if not has_random_effects:
                    self._accumulate_term(totals, term_index, self.all_subjects, params)
            self._fixed_cache = (values.copy(), totals)
        return self._fixed_cache[1]

    def _accumulate_term(
        self, totals: dict[MixtureBranch, FloatArray], term_index: int, subjects: IntArray, params_and_etas: FloatArray
    ) -> None:
        """Add to ``totals`` the result of term ``term_index`` for the pairs (``subjects``, ``params_and_etas``)."""
        term = self.terms[term_index]
        columns = self.term_columns[term_index]
        batch_numbers = np.cumsum(term.tile_counts[subjects]) // MAX_TILES_PER_BATCH
        boundaries = np.flatnonzero(np.diff(batch_numbers)) + 1
        batches = [slice(start, stop) for start, stop in pairwise([0, *boundaries, len(subjects)])]
        results = run_pipelined(lambda pairs: term(subjects[pairs], params_and_etas[pairs, columns]), batches)
        totals[self.mixture_branches[term_index]][:, self.term_result_fields[term_index]] += np.vstack(results)


def _get_mixture_branch(term: LikelihoodTerm) -> MixtureBranch:
    """Return the branch to which ``term`` contributes."""
    if term.mixture_component is None:
        return None
    return term.outcome_name, term.mixture_component


def _stack_params_and_etas(values: FloatArray, eta: FloatArray) -> FloatArray:
    """Return (pair, parameter + effect), with the shared ``values`` before each row of ``eta``."""
    return np.hstack([np.broadcast_to(values, (len(eta), len(values))), eta])


def _mix_components(affected: FloatArray, unaffected: FloatArray, may_be_unaffected: BoolArray) -> FloatArray:
    """Return the result for the sum of two likelihoods, given their results ``affected`` and ``unaffected``.

    The second likelihood is 0 except where ``may_be_unaffected``. The gradient is the mean of the two gradients,
    weighted by the posterior probability of each component.
    """
    log_likelihood = np.logaddexp(affected[:, 0], np.where(may_be_unaffected, unaffected[:, 0], -np.inf))
    affected_probability = np.exp(affected[:, :1] - log_likelihood[:, None])
    unaffected_gradient = np.where(may_be_unaffected[:, None], (1 - affected_probability) * unaffected[:, 1:], 0)
    return np.column_stack([log_likelihood, affected_probability * affected[:, 1:] + unaffected_gradient])
