"""Data sets: reading tables, and arranging their rows as subjects' records, doses and timelines."""

from ordmark.data.binary import import_optional_module
from ordmark.data.cells import CellRules, mask_missing
from ordmark.data.columns import describe_absent_text, match_labels, read_column_values, select_rows
from ordmark.data.dataset import (
    MAX_RECORDS,
    MISSING_INDEX,
    REGIMEN_COLUMN,
    Dataset,
    VisitSchedule,
    find_adjacent_rows,
    take_covariates,
)
from ordmark.data.dates import SECONDS_PER_UNIT, is_date_column, read_dates
from ordmark.data.doses import MAX_DOSES, DoseEvents, Dosing, read_dosing
from ordmark.data.labels import build_cell_rules, collect_compared_texts, collect_labels, find_named_columns
from ordmark.data.missing_codes import validate_no_missing_codes
from ordmark.data.model_input import load_model, locate_errors_in_file, read_data
from ordmark.data.records import IGNORED_MDV, Records, build_records
from ordmark.data.roles import (
    EVENT_ROLES,
    RESERVED_COLUMN_NAMES,
    drop_absent_roles,
    find_role,
    get_role_name,
    is_column_assigned,
)
from ordmark.data.sources import DataSource, read_table
from ordmark.data.strata import assign_bins, stratify_subjects
from ordmark.data.table import MAX_TABLE_ROWS, Table
from ordmark.data.text import FilePath, format_path, read_toml_text
from ordmark.data.timeline import Timeline, build_timeline
from ordmark.data.times import DATE_COLUMN, NONMEM_DATE_COLUMNS, REPLICATE_COLUMN

__all__ = [
    "DATE_COLUMN",
    "EVENT_ROLES",
    "IGNORED_MDV",
    "MAX_DOSES",
    "MAX_RECORDS",
    "MAX_TABLE_ROWS",
    "MISSING_INDEX",
    "NONMEM_DATE_COLUMNS",
    "REGIMEN_COLUMN",
    "REPLICATE_COLUMN",
    "RESERVED_COLUMN_NAMES",
    "SECONDS_PER_UNIT",
    "CellRules",
    "DataSource",
    "Dataset",
    "DoseEvents",
    "Dosing",
    "FilePath",
    "Records",
    "Table",
    "Timeline",
    "VisitSchedule",
    "assign_bins",
    "build_cell_rules",
    "build_records",
    "build_timeline",
    "collect_compared_texts",
    "collect_labels",
    "describe_absent_text",
    "drop_absent_roles",
    "find_adjacent_rows",
    "find_named_columns",
    "find_role",
    "format_path",
    "get_role_name",
    "import_optional_module",
    "is_column_assigned",
    "is_date_column",
    "load_model",
    "locate_errors_in_file",
    "mask_missing",
    "match_labels",
    "read_column_values",
    "read_data",
    "read_dates",
    "read_dosing",
    "read_table",
    "read_toml_text",
    "select_rows",
    "stratify_subjects",
    "take_covariates",
    "validate_no_missing_codes",
]
