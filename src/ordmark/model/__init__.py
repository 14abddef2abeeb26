"""Binding a model to data: names, scales, parameters, and the intervals that the likelihood scores."""

from ordmark.model.bound_model import BoundModel, bind_model, make_specified_scale
from ordmark.model.conventions import (
    StudyConventions,
    UsualVisits,
    find_column_categories,
    find_study_entry_times,
    list_categorical_columns,
)
from ordmark.model.dataset_reader import BoundStudy, extract_observations, read_study
from ordmark.model.exits import get_no_event_value
from ordmark.model.gaps import (
    count_chain_steps,
    find_typical_gap,
    find_unobserved_steps,
    get_first_interval,
    subdivide_gaps,
    validate_gaps,
)
from ordmark.model.inputs import OdeInputs, read_formula_inputs, read_ode_inputs
from ordmark.model.intervals import MAX_SUBINTERVALS, ProcessTransitions, Subintervals, split_intervals
from ordmark.model.observations import add_cnsr_codes, read_observations
from ordmark.model.outcome_model import OutcomeModel, ProcessRole, list_input_columns
from ordmark.model.parameter_space import ParameterSpace, constrain_values, unconstrain_values
from ordmark.model.parameters import find_unspecified_parameters
from ordmark.model.problem import EstimationProblem, LikelihoodTerm, build_problem, build_problem_from_table
from ordmark.model.processes import BoundOutcome
from ordmark.model.program import PREDICTOR_DOMAINS, OdeSystem, PredictorTerm, Program
from ordmark.model.scale import OrdinalScale
from ordmark.model.scores import Scores
from ordmark.model.steps import STEADY_STATE_CODE, find_interval_starts
from ordmark.model.switches import split_timeline_at_switches

__all__ = [
    "MAX_SUBINTERVALS",
    "PREDICTOR_DOMAINS",
    "STEADY_STATE_CODE",
    "BoundModel",
    "BoundOutcome",
    "BoundStudy",
    "EstimationProblem",
    "LikelihoodTerm",
    "OdeInputs",
    "OdeSystem",
    "OrdinalScale",
    "OutcomeModel",
    "ParameterSpace",
    "PredictorTerm",
    "ProcessRole",
    "ProcessTransitions",
    "Program",
    "Scores",
    "StudyConventions",
    "Subintervals",
    "UsualVisits",
    "add_cnsr_codes",
    "bind_model",
    "build_problem",
    "build_problem_from_table",
    "constrain_values",
    "count_chain_steps",
    "extract_observations",
    "find_column_categories",
    "find_interval_starts",
    "find_study_entry_times",
    "find_typical_gap",
    "find_unobserved_steps",
    "find_unspecified_parameters",
    "get_first_interval",
    "get_no_event_value",
    "list_categorical_columns",
    "list_input_columns",
    "make_specified_scale",
    "read_formula_inputs",
    "read_observations",
    "read_ode_inputs",
    "read_study",
    "split_intervals",
    "split_timeline_at_switches",
    "subdivide_gaps",
    "unconstrain_values",
    "validate_gaps",
]
