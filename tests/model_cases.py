"""A `Case` is a model with a design and equivalent data that are small enough to enumerate every path.

Visits, steps and doses lie at integer times. A case has the graded outcome A, and optionally the graded outcome B and
the time-to-event outcome E. At most one outcome has exits.
"""

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

import ordmark

CONTINUOUS_FAMILIES = ("mctmm", "ctmm")
CENSORED_CELL = 7
SET_CELL = 6


@dataclass(frozen=True)
class Exit:
    """An exit of a graded outcome, or the event of a tte outcome. ``cell`` marks it in the data."""

    name: str
    cell: int
    is_exact: bool
    keys: dict[str, Any]


@dataclass
class Outcome:
    """One outcome. In the expressions of ``keys``, ``{dose}`` stands for the dose column that its scores read."""

    name: str
    family: str
    visits: tuple[int, ...]
    level_count: int = 1
    chain_family: str = ""  # the family under `markov` for a sojourn, or else `family`
    first_rule: str = ""
    step: int | None = None
    keys: dict[str, Any] = field(default_factory=dict)
    parameters: dict[str, float] = field(default_factory=dict)  # names without the outcome's prefix
    exits: list[Exit] = field(default_factory=list)
    exposure: str | None = None  # what the scores read: "dose", "state" or None
    scores_read_other_outcome: bool = False
    exit_reads_other_outcome: bool = False
    baseline: tuple[float, ...] | None = None  # of a given first score in the design
    first_score: int = 0  # a given first score in the data

    @property
    def is_graded(self) -> bool:
        return self.family != "tte"

    @property
    def is_discrete(self) -> bool:
        return self.is_graded and self.chain_family not in CONTINUOUS_FAMILIES

    @property
    def reads_mean_dose(self) -> bool:
        return self.is_discrete and self.exposure == "dose"

    @property
    def holds_rates(self) -> bool:
        return self.keys.get("rates") == "end"

    @property
    def risk_start(self) -> int:
        """The time from which an exit can happen."""
        if self.first_rule == "first_interval":
            return self.visits[0] - self.keys["first_interval"]
        return 0 if self.first_rule == "level" or not self.is_graded else self.visits[0]

    @property
    def step_times(self) -> list[int]:
        """The times at which a discrete-time family draws a score, observed or not."""
        if self.step is None:
            return list(self.visits)
        start = min(self.risk_start + self.step, self.visits[0])
        return list(range(start, self.visits[-1] + 1, self.step))


@dataclass
class Case:
    """A model with every value specified, and the study on which it is run."""

    visits: tuple[int, ...]  # of the design, for every outcome that has none of its own
    regimen: dict[str, Any]
    state_input: str | None  # "DOSE", "cmt" or None
    has_random_effect: bool
    outcomes: list[Outcome] = field(default_factory=list)
    own_visits: tuple[int, ...] = ()  # of outcome B
    is_terminal: bool = True
    set_members: tuple[int, ...] = ()  # the levels of outcome A that `SET_CELL` stands for
    parameters: dict[str, float] = field(default_factory=dict)
    states: dict[str, Any] = field(default_factory=dict)
    features: set[str] = field(default_factory=set)

    @property
    def graded_outcomes(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.is_graded]

    @property
    def exit_outcome(self) -> Outcome | None:
        """The one outcome that has exits, if any."""
        return next((outcome for outcome in self.outcomes if outcome.exits), None)

    @property
    def doses(self) -> np.ndarray:
        """The dose that is given at each integer time before the last visit."""
        times = np.arange(self.visits[-1])
        doses = np.zeros(len(times))
        for start, dose in self.regimen.get("titration") or [(0, self.regimen["dose"])]:
            doses[times >= start] = dose
        if "on" in self.regimen:
            doses[times % (self.regimen["on"] + self.regimen["off"]) >= self.regimen["on"]] = 0
        return doses

    def is_ended_by_exit(self, outcome: Outcome) -> bool:
        """Return whether an exit of the case removes the later scores of ``outcome``."""
        return self.exit_outcome is not None and (self.is_terminal or outcome is self.exit_outcome)

    def list_exit_times(self, exit_: Exit) -> list[int]:
        """Return the ends of the intervals into which the time of ``exit_`` is binned."""
        outcome = self.exit_outcome
        if exit_.is_exact and not outcome.holds_rates and outcome.first_rule != "first_interval":
            return list(range(outcome.risk_start + 1, outcome.visits[-1] + 1))
        return [time for time in outcome.visits if time > outcome.risk_start]

    def compute_mean_doses(self, outcome: Outcome) -> dict[int, float]:
        """Return, by the time of each step of ``outcome``, the mean dose since the step before or since time 0."""
        times = sorted({0, *outcome.step_times})
        return {end: float(self.doses[start:end].mean()) for start, end in itertools.pairwise(times) if start >= 0}

    def has_dose_change_in_step(self, outcome: Outcome) -> bool:
        """Return whether the dose changes strictly between two steps of ``outcome``."""
        change_times = set(np.flatnonzero(np.diff(self.doses)) + 1)
        return any(time < outcome.visits[-1] and time not in outcome.step_times for time in change_times)

    def build_model(self, purpose: str) -> ordmark.Model:
        """Return the model for ``purpose``, which is "design", "data" or "likelihood".

        On data, a family without rates reads its mean dose from a column of its own. For the likelihood every exit is
        also coded as an interval, and ``first = "same"`` becomes ``"condition"``, since a simulation is given the first
        score under both.
        """
        parameters = dict(self.parameters)
        sections = {}
        for outcome in self.outcomes:
            prefix = f"{outcome.name}." if len(self.outcomes) > 1 else ""
            parameters |= {prefix + name: value for name, value in outcome.parameters.items()}
            sections[outcome.name] = self._build_section(outcome, purpose)
        random_effects = {"eta": {"sd": 0.8}} if self.has_random_effect else {}
        return ordmark.Model(parameters=parameters, random=random_effects, state=self.states, outcome=sections)

    def _build_section(self, outcome: Outcome, purpose: str) -> dict[str, Any]:
        dose_column = f"MEAN_DOSE_{outcome.name}" if outcome.reads_mean_dose and purpose != "design" else "DOSE"
        section = {"family": outcome.family, **outcome.keys}
        if "effect" in section:
            section["effect"] = section["effect"].format(dose=dose_column)
        if "probabilities" in section:
            section["probabilities"] = [text.format(dose=dose_column) for text in section["probabilities"]]
        if purpose == "likelihood" and outcome.first_rule == "same":
            section["first"] = "condition"
            section.pop("first_interval", None)
        for exit_ in outcome.exits:
            coding = "event" if exit_.is_exact and purpose != "likelihood" else "interval"
            exit_section = {coding: exit_.cell, **exit_.keys}
            if outcome.is_graded:
                section.setdefault("exit", {})[exit_.name] = exit_section
            else:
                section |= exit_section
        if outcome.exits and outcome.is_graded and purpose == "likelihood":
            section["censored"] = CENSORED_CELL
        if outcome.exits and not self.is_terminal:
            section["terminal"] = False
        return section

    def build_design_fields(self) -> dict[str, Any]:
        """Return the fields that a `Design` and a `Scenario` of the case share."""
        fields: dict[str, Any] = {"regimen": {"active": self.regimen}}
        if self.visits == (0, 2, 4):
            fields |= {"horizon": 4, "step": 2}
        else:
            fields["visits"] = self.visits
        if self.own_visits:
            fields["visits"] = {"B": {"times": list(self.own_visits)}}
        baselines = {outcome.name: outcome.baseline for outcome in self.outcomes if outcome.baseline}
        if baselines:
            fields["baseline"] = baselines
        return fields

    def build_data(self, subjects: list[dict[tuple[str, int], int]]) -> pd.DataFrame:
        """Return the records of ``subjects``, each of which maps (outcome name, time) to a cell.

        Up to its last cell, a subject also has a row at time 0 and wherever a dose column changes afterwards. DOSE
        holds the dose over the interval before its row.
        """
        doses = self.doses
        mean_doses = {
            outcome.name: self.compute_mean_doses(outcome) for outcome in self.outcomes if outcome.reads_mean_dose
        }
        dose_rows = []
        for time in range(len(doses) + 1):
            dose = doses[time - 1] if time else 0.0
            means = {f"MEAN_DOSE_{name}": by_time.get(time, dose) for name, by_time in mean_doses.items()}
            dose_rows.append({"DOSE": dose, **means})
        rows = []
        for subject_id, cells in enumerate(subjects, start=1):
            cell_times = {time for _, time in cells}
            last_time = max(cell_times)
            for time in range(last_time + 1):
                row = {"ID": subject_id, "TIME": time, **dose_rows[time]}
                if time == 0 or time in cell_times or dose_rows[time] != dose_rows[time + 1]:
                    rows.append(
                        row | {outcome.name: cells.get((outcome.name, time), np.nan) for outcome in self.outcomes}
                    )
                if self.state_input == "cmt" and time < last_time and doses[time] > 0:
                    rows.append(row | {"AMT": doses[time]})
        return pd.DataFrame(rows)
