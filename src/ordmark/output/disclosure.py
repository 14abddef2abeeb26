"""Redaction of subject IDs, directory paths and quoted data from output that is meant for other people."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PureWindowsPath

import pandas as pd

from ordmark.errors import MAX_QUOTED_LENGTH
from ordmark.expressions import TOKEN_PATTERN
from ordmark.model import EstimationProblem
from ordmark.spec import Scenario

REDACTION_PLACEHOLDER = "<withheld>"
LITERAL_PATTERN = r"""(?:"[^"]*"|'[^']*'|(?<![\w.])[-+]?\.?\d[\w.]*)"""
LITERAL_OR_LIST_PATTERN = rf"(?:{LITERAL_PATTERN}|[\[(](?:\s*{LITERAL_PATTERN}\s*,?)+\s*[\])])"
COMPARISON_OPERATOR_PATTERN = r"\s*(?:[=!<>]=|[<>]|(?:not\s+)?in\b)\s*"
DATA_NOTE_PATTERN = re.compile(r"^(\[data\] \w+): .*", re.DOTALL)  # such a note quotes cells of the data


@dataclass(frozen=True)
class Redactor:
    """Removes private details from tables and text.

    Attributes:
        subject_ids: The IDs. Each is replaced by its position among the distinct IDs, counted from 1.
        paths: The paths that a message may name.
    """

    subject_ids: Sequence[str] = ()
    paths: Sequence[str] = ()

    @cached_property
    def subject_numbers(self) -> dict[str, int]:
        """The number that replaces each ID."""
        return {subject_id: number for number, subject_id in enumerate(dict.fromkeys(self.subject_ids), start=1)}

    def redact_table(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return ``table`` with subject numbers in its column ``subject``, if it has one."""
        return table.assign(subject=table["subject"].map(self.subject_numbers)) if "subject" in table else table

    def redact_message(self, text: str) -> str:
        """Return a note, diagnosis or error ``text`` without paths, quoted cells, or the IDs after "subject"."""
        text = DATA_NOTE_PATTERN.sub(r"\1: a note that quotes the data is withheld here. See the fit's summary.", text)
        for path in self.paths:
            text = text.replace(path, get_file_name(path))
        if "subject" not in text:
            return text
        return self._replace_subject_ids(text)

    def _replace_subject_ids(self, text: str) -> str:
        """Return ``text`` with subject numbers in each list of IDs that follows "subject" or "subjects"."""
        # A message that lists IDs truncates the long ones.
        truncated_numbers = {
            subject_id[:MAX_QUOTED_LENGTH]: number for subject_id, number in self.subject_numbers.items()
        }
        numbers = self.subject_numbers | truncated_numbers
        # The longest come first, so that an ID is never matched by another that is its prefix.
        mentioned_ids = sorted((subject_id for subject_id in numbers if subject_id in text), key=len, reverse=True)
        if not mentioned_ids:
            return text
        id_pattern = re.compile(rf"(?:{'|'.join(map(re.escape, mentioned_ids))})(?!\w)")

        def replace_id_list(list_match: re.Match[str]) -> str:
            prefix, id_list = list_match.groups()
            return prefix + id_pattern.sub(lambda id_match: f"#{numbers[id_match[0]]}", id_list)

        return re.sub(rf"\b(subjects? )({id_pattern.pattern}(?:, {id_pattern.pattern})*)", replace_id_list, text)


def build_redactor(problems: Sequence[EstimationProblem]) -> Redactor:
    """Return the redactor whose subject numbers are the rows of subjects.csv in a fit of the first of ``problems``."""
    subject_ids = [subject_id for problem in problems for subject_id in (*problem.subject_ids, *problem.records.ids)]
    return Redactor(subject_ids, paths=[problem.records.table.source for problem in problems])


def get_file_name(path: str) -> str:
    """Return the last component of a POSIX or Windows ``path``."""
    return PureWindowsPath(path).name


def remove_comments(formula: str) -> str:
    """Return ``formula`` without its comments."""
    return TOKEN_PATTERN.sub(lambda token: "" if token["comment"] else token[0], formula).rstrip()


def redact_formula(formula: str, id_column: str) -> str:
    """Return ``formula`` for display, without its comments or the values that it compares with ``id_column``."""
    formula = remove_comments(formula)
    column_pattern = rf"(?:`\s*{re.escape(id_column)}\s*`|(?<![\w.]){re.escape(id_column)}(?![\w.]))"
    formula = re.sub(
        rf"({column_pattern}{COMPARISON_OPERATOR_PATTERN}){LITERAL_OR_LIST_PATTERN}",
        rf"\1{REDACTION_PLACEHOLDER}",
        formula,
        flags=re.IGNORECASE,
    )
    return re.sub(
        rf"{LITERAL_PATTERN}({COMPARISON_OPERATOR_PATTERN}{column_pattern})",
        rf"{REDACTION_PLACEHOLDER}\1",
        formula,
        flags=re.IGNORECASE,
    )


def redact_scenario(scenario: Scenario) -> Scenario:
    """Return ``scenario`` with file names in place of its paths."""
    paths = {key: getattr(scenario, key) for key in ("model", "resample", "draws_from")}
    return scenario.model_copy(update={key: get_file_name(path) for key, path in paths.items() if path})
