from .batches import SMALL_BATCH_SIZE, choose_batch_size, map_in_parallel, split_into_batches
from .compiled_steps import compute_probabilities
from .context import BatchContext, list_score_inputs
from .design_validation import has_several_doses, validate_covariates_are_used, validate_dose_dependence
from .dose_extension import find_dose_columns, read_column_changes
from .dose_patterns import DoseSeries, NoDosePatternError
from .dose_policy import DosePolicy
from .dose_rules import DoseProtocol, build_dose_protocol, find_grade_index
from .exposure import choose_reading_count
from .filter import FilterStep, FilterVisit, ForwardFilter
from .fitted_study import FittedStudy
from .follow_up import extend_dropout_follow_up, extend_follow_up
from .grid import SimulationGrid
from .inputs import SimulationInput
from .observation import sample_categorical
from .outcome_encoding import find_outcome_encoding
from .parameters import FEW_DRAWS_NOTE, ParameterSets, has_enough_draws
from .preparation import (
    BaselineWeights,
    build_simulator,
    load_design,
    prepare_data_simulation,
    prepare_design_simulation,
    prepare_simulation,
    resolve_design,
    resolve_model,
)
from .process_inputs import ProcessInputs
from .refinement import build_refined_grid
from .regimens import TIME_TOLERANCE, BoundRegimen, bind_regimen, find_dose_windows, restore_fraction
from .replicate_table import ReplicateWriter
from .sampling import MAX_EXIT_PROBABILITY, OutcomePaths, sample_initial_levels, sample_paths
from .simulator import StudySimulator
from .states import StateReadings
from .streams import RandomStream, make_rng
from .transition import MIN_PROBABILITY, SubintervalExits, list_latent_levels
from .visits import extend_design

__all__ = [
    "FEW_DRAWS_NOTE",
    "MAX_EXIT_PROBABILITY",
    "MIN_PROBABILITY",
    "SMALL_BATCH_SIZE",
    "TIME_TOLERANCE",
    "BaselineWeights",
    "BatchContext",
    "BoundRegimen",
    "DosePolicy",
    "DoseProtocol",
    "DoseSeries",
    "FilterStep",
    "FilterVisit",
    "FittedStudy",
    "ForwardFilter",
    "NoDosePatternError",
    "OutcomePaths",
    "ParameterSets",
    "ProcessInputs",
    "RandomStream",
    "ReplicateWriter",
    "SimulationGrid",
    "SimulationInput",
    "StateReadings",
    "StudySimulator",
    "SubintervalExits",
    "bind_regimen",
    "build_dose_protocol",
    "build_refined_grid",
    "build_simulator",
    "choose_batch_size",
    "choose_reading_count",
    "compute_probabilities",
    "extend_design",
    "extend_dropout_follow_up",
    "extend_follow_up",
    "find_dose_columns",
    "find_dose_windows",
    "find_grade_index",
    "find_outcome_encoding",
    "has_enough_draws",
    "has_several_doses",
    "list_latent_levels",
    "list_score_inputs",
    "load_design",
    "make_rng",
    "map_in_parallel",
    "prepare_data_simulation",
    "prepare_design_simulation",
    "prepare_simulation",
    "read_column_changes",
    "resolve_design",
    "resolve_model",
    "restore_fraction",
    "sample_categorical",
    "sample_initial_levels",
    "sample_paths",
    "split_into_batches",
    "validate_covariates_are_used",
    "validate_dose_dependence",
]
