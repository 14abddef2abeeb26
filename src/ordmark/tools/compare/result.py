"""The result of `compare`: fits ranked where their OFVs are comparable, and likelihood-ratio tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd

from ordmark.errors import InputError, format_list, suggest_name
from ordmark.fits import Fit, compute_p_value, count_boundary_parameters
from ordmark.output import format_bullet_list, format_number, format_table, to_json_records
from ordmark.tools.compare.comparability import explain_incomparability

# A larger model contains a smaller one only if its OFV is not higher. It may be higher by this tolerance, plus this
# multiple of the integration error of the difference.
NESTED_OFV_TOLERANCE = 0.01
NESTED_ERROR_MULTIPLE = 3
NESTED_USAGE_MESSAGE = 'nested is a list of pairs of names, as in [("smaller", "larger")].'


@dataclass(frozen=True, repr=False)
class Comparison:
    """Fits ranked by AIC within groups whose OFVs are comparable, and tests of nested pairs.

    Attributes:
        fits: The fits, by name.
        nested: The pairs of names (smaller, larger) that the user declares to be nested.
    """

    fits: Mapping[str, Fit]
    nested: Sequence[tuple[str, str]] = ()

    def __post_init__(self) -> None:
        for pair in self.nested:
            if isinstance(pair, str) or len(pair) != 2:
                raise InputError(NESTED_USAGE_MESSAGE)
            self._validate_nested_pair(*pair)

    @property
    def groups(self) -> list[list[str]]:
        """The sets of fits that can be ranked against each other, each in order of increasing AIC."""
        groups: list[list[str]] = []
        for name in self.fits:
            for group in groups:
                if not any(self._explain_incomparability(member, name) for member in group):
                    group.append(name)
                    break
            else:
                groups.append([name])
        return [sorted(group, key=lambda name: self.fits[name].aic) for group in groups]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each fit. Its differences and rank are within its group, and missing if it is the only member."""
        rows = {}
        for group_number, group in enumerate(self.groups, start=1):
            is_ranked = len(group) > 1
            min_aic = self.fits[group[0]].aic
            min_bic = min(self.fits[name].bic for name in group)
            for rank, name in enumerate(group, start=1):
                fit = self.fits[name]
                rows[name] = {
                    "group": group_number,
                    "family": "+".join(outcome.family for outcome in fit.account.outcomes),
                    "method": str(fit.method),
                    "n_observations": fit.n_observations,
                    "n_parameters": fit.n_parameters,
                    "ofv": fit.ofv,
                    "ofv_error": fit.ofv_error,
                    "aic": fit.aic,
                    "bic": fit.bic,
                    "delta_aic": fit.aic - min_aic if is_ranked else np.nan,
                    "delta_bic": fit.bic - min_bic if is_ranked else np.nan,
                    "rank": rank if is_ranked else None,
                }
        return pd.DataFrame.from_dict(rows, orient="index").astype({"rank": "Int64"}).rename_axis("fit")

    @property
    def tests(self) -> pd.DataFrame:
        """The likelihood-ratio test of each nested pair. It has no p-value if the larger model fits clearly worse."""
        rows = []
        for smaller_name, larger_name in self.nested:
            smaller = self.fits[smaller_name]
            larger = self.fits[larger_name]
            delta_ofv = smaller.ofv - larger.ofv
            degrees_of_freedom = larger.n_parameters - smaller.n_parameters
            boundary_count = min(count_boundary_parameters(smaller, larger), degrees_of_freedom)
            tolerance = NESTED_OFV_TOLERANCE + NESTED_ERROR_MULTIPLE * _compute_difference_error(smaller, larger)
            p_value = np.nan
            if delta_ofv > -tolerance:
                p_value = float(compute_p_value(delta_ofv, degrees_of_freedom, boundary_count))
            rows.append((smaller_name, larger_name, delta_ofv, degrees_of_freedom, p_value, boundary_count))
        return pd.DataFrame(rows, columns=["smaller", "larger", "ofv_drop", "df", "p_value", "on_bound"])

    @property
    def refusals(self) -> list[str]:
        """For each group after the first, the reason why it is not ranked against the first."""
        first_group, *later_groups = self.groups
        refusals = []
        for group in later_groups:
            reasons = (self._explain_incomparability(*pair) for pair in product(first_group, group))
            refusals.append(next(reason for reason in reasons if reason))
        return refusals

    @property
    def notes(self) -> list[str]:
        """Cautions about the ranks and the tests."""
        notes = []
        ranked_groups = [group for group in self.groups if len(group) > 1]
        ranked_fits = {name: self.fits[name] for group in ranked_groups for name in group}

        approximate_names = [name for name, fit in ranked_fits.items() if fit.ofv_error is None]
        if approximate_names:
            names = format_list(approximate_names)
            notes.append(f"The OFVs of {names} are approximations, whose errors differ from model to model.")
        reevaluated_names = [name for name, fit in ranked_fits.items() if fit.estimated_by != fit.method]
        if reevaluated_names:
            names = format_list(reevaluated_names)
            notes.append(f"The estimates of {names} come from another method, so a refit may lower the OFV.")

        for group in ranked_groups:
            for better, worse in pairwise(group):
                delta_aic = self.fits[worse].aic - self.fits[better].aic
                if delta_aic < 2 * _compute_difference_error(self.fits[better], self.fits[worse]):
                    notes.append(f"The AICs of {better} and {worse} differ by less than twice their integration error.")
        for (smaller, larger), p_value in zip(self.nested, self.tests["p_value"], strict=True):
            if np.isnan(p_value):
                notes.append(
                    f"{larger} fits worse than {smaller}, so it does not contain it or has not reached its maximum."
                )
        return notes

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object that ``--json`` prints."""
        return {
            "fits": to_json_records(self.table),
            "tests": list(to_json_records(self.tests).values()),
            "comparable": not self.refusals,
            "refusals": self.refusals,
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        blocks = [
            self._format_fit_table(),
            self._format_test_table(),
            format_bullet_list("Not ranked against each other", self.refusals),
            format_bullet_list("Notes", self.notes),
        ]
        return "\n\n".join(block for block in blocks if block)

    def _format_fit_table(self) -> str:
        """Return `table` as text."""
        has_several_groups = len(self.groups) > 1
        rows = []
        for name, row in to_json_records(self.table).items():
            cells = [name, row["family"], row["method"], f"{row['n_observations']:,}", str(row["n_parameters"])]
            for column in ("ofv", "aic", "bic", "delta_aic", "delta_bic"):
                cells.append("-" if row[column] is None else f"{row[column]:.2f}")
            if not row["rank"]:
                cells.append("-")
            elif has_several_groups:
                cells.append(f"{row['rank']} in group {row['group']}")
            else:
                cells.append(str(row["rank"]))
            rows.append(cells)
        header = ["Fit", "Family", "Method", "Scores", "Parameters", "OFV", "AIC", "BIC", "dAIC", "dBIC", "Rank"]
        return format_table(header, rows, left_aligned_columns=(0, 1, 2)) + "\nBIC counts subjects as n."

    def _format_test_table(self) -> str:
        """Return `tests` as text, or "" if there are none."""
        if not self.nested:
            return ""
        rows = []
        for test in self.tests.to_dict("records"):
            df_text = f"{test['df']}, {test['on_bound']} on a bound" if test["on_bound"] else str(test["df"])
            p_value_text = format_number(test["p_value"], significant_digits=2)
            rows.append([test["smaller"], test["larger"], f"{test['ofv_drop']:.2f}", df_text, p_value_text])
        return format_table(["Smaller", "Larger", "OFV drop", "df", "p"], rows, left_aligned_columns=(0, 1))

    def _validate_nested_pair(self, smaller_name: str, larger_name: str) -> None:
        """Raise `InputError` unless the fit ``smaller_name`` can be tested against the fit ``larger_name``."""
        for name in (smaller_name, larger_name):
            if name not in self.fits:
                raise InputError(f"'{name}' is not among the fits compared. {suggest_name(name, self.fits)}")
        reason = self._explain_incomparability(smaller_name, larger_name)
        if reason:
            raise InputError(f"No likelihood-ratio test: {reason}")
        smaller_count = self.fits[smaller_name].n_parameters
        larger_count = self.fits[larger_name].n_parameters
        if smaller_count >= larger_count:
            raise InputError(
                f"{smaller_name} and {larger_name} have {smaller_count} and {larger_count} parameters. "
                "Name the smaller model of a nested pair first."
            )

    def _explain_incomparability(self, first_name: str, second_name: str) -> str | None:
        """Return why the OFVs of the fits ``first_name`` and ``second_name`` are not comparable, or None."""
        return explain_incomparability(first_name, self.fits[first_name], second_name, self.fits[second_name])


def _compute_difference_error(first_fit: Fit, second_fit: Fit) -> float:
    """Return the integration error of the OFV of ``first_fit`` minus that of ``second_fit``. An unknown one is 0."""
    return float(np.hypot(first_fit.ofv_error or 0, second_fit.ofv_error or 0))
