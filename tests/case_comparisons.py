"""Comparisons of `simulate`, `predict` and `trial` with the likelihood of every path of a random model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from case_paths import (
    MISSING,
    DisagreementError,
    build_cells,
    build_set_paths,
    build_template_data,
    compute_first_score_weights,
    compute_marginals,
    enumerate_paths,
    extract_paths,
    format_score_column,
    list_score_columns,
    list_state_labels,
)
from model_cases import CONTINUOUS_FAMILIES, SET_CELL, Case, Outcome
from scipy import stats

import ordmark

SAMPLE_SIZE = 8_192
PATIENT_COUNT = 4

# A case makes at most 20 statistical tests, so 300 cases have a nominal false alarm probability of 0.06%. That leaves
# a factor of 16 for the error of the chi-square and normal approximations in the far tail.
SIGNIFICANCE_LEVEL = 1e-7
MIN_EXPECTED_COUNT = 25

LIKELIHOOD_TOLERANCE = 1e-4
PREDICTION_TOLERANCE = 1e-3  # predictions follow varying rates to about 0.1%
FORECAST_TOLERANCE = 3e-3  # a forecast also samples the subject's random effect


@dataclass
class CaseResult:
    """The names of the comparisons that agreed, and the messages of the others by name."""

    agreements: list[str] = field(default_factory=list)
    rejections: dict[str, str] = field(default_factory=dict)
    disagreements: dict[str, str] = field(default_factory=dict)

    def run_comparison(self, name: str, comparison: Callable[[], None]) -> None:
        """Call ``comparison``, and record its result under ``name``."""
        try:
            comparison()
        except ordmark.InputError as error:
            self.rejections[name] = str(error)
        except DisagreementError as error:
            self.disagreements[name] = str(error)
        else:
            self.agreements.append(name)


def format_key(key: object) -> str:
    """Return the index entry ``key`` without the type names of NumPy scalars."""
    return f"({', '.join(map(str, key))})" if isinstance(key, tuple) else str(key)


def assert_close(label: str, actual: pd.Series, expected: pd.Series, tolerance: float) -> None:
    """Raise `DisagreementError` unless the series agree within ``tolerance``. An absent entry counts as 0."""
    if actual.isna().any():
        raise DisagreementError(f"{label} is NaN at {format_key(actual.isna().idxmax())}")
    actual, expected = actual.align(expected, fill_value=0)
    errors = (actual - expected).abs()
    if not errors.max() <= tolerance:
        key = errors.idxmax()
        raise DisagreementError(f"{label} at {format_key(key)} is {actual[key]:.5f}, expected {expected[key]:.5f}")


def assert_frequencies(label: str, counts: pd.Series, probabilities: pd.Series) -> None:
    """Raise `DisagreementError` if a chi-square test rejects ``probabilities`` for ``counts``. Pools small cells."""
    counts, probabilities = counts.align(probabilities, fill_value=0)
    is_impossible = (counts > 0) & (probabilities == 0)
    if is_impossible.any():
        raise DisagreementError(f"{label}: {format_key(is_impossible.idxmax())} was drawn, and has probability 0")
    expected_counts = probabilities / probabilities.sum() * counts.sum()
    pooled_cells = []
    pending_cell = np.zeros(2)
    for index in np.argsort(expected_counts.to_numpy(), kind="stable"):
        pending_cell = pending_cell + np.array([counts.iloc[index], expected_counts.iloc[index]])
        if pending_cell[1] >= MIN_EXPECTED_COUNT:
            pooled_cells.append(pending_cell)
            pending_cell = np.zeros(2)
    if len(pooled_cells) < 2:
        return
    observed, expected = np.transpose(pooled_cells)
    p_value = stats.chi2.sf(((observed - expected) ** 2 / expected).sum(), len(observed) - 1)
    if not p_value >= SIGNIFICANCE_LEVEL:
        key = ((counts - expected_counts).abs() / np.sqrt(expected_counts + 1)).idxmax()
        raise DisagreementError(
            f"{label}: p = {p_value:.1e}; {format_key(key)} was drawn {counts[key]:.0f} times, "
            f"expected {expected_counts[key]:.1f}"
        )


def assert_sample_mean(label: str, actual: float, expected: float, variance: float) -> None:
    """Raise `DisagreementError` if ``actual`` is implausible as the mean of `SAMPLE_SIZE` draws."""
    tolerance = stats.norm.isf(SIGNIFICANCE_LEVEL / 2) * np.sqrt(variance / SAMPLE_SIZE) + PREDICTION_TOLERANCE
    if not abs(actual - expected) <= tolerance:
        raise DisagreementError(f"{label} is {actual:.4f}, expected {expected:.4f} within {tolerance:.4f}")


def compute_variance(values: np.ndarray, probabilities: pd.Series) -> float:
    return float(probabilities @ (values - probabilities @ values) ** 2)


class CaseComparison:
    """The comparisons of one case. `compare_likelihood` must run first, since it computes the reference."""

    def __init__(self, case: Case, seed: int) -> None:
        self.case = case
        self.seed = seed
        self.paths = enumerate_paths(case)
        self.likelihoods = pd.Series(dtype=float)
        self.set_likelihoods = pd.Series(dtype=float)
        self.times_at_least: dict[str, pd.Series] = {}  # by outcome, from `predict` on the design
        self.trial_times: pd.Series | None = None  # of outcome A, by level

    def get_probabilities(self, source: str) -> pd.Series:
        return self.likelihoods * compute_first_score_weights(self.case, self.paths, source)

    def build_input(self, source: str) -> pd.DataFrame | ordmark.Design:
        if source == "data":
            return build_template_data(self.case, self.paths)
        return ordmark.Design(patients=PATIENT_COUNT, **self.case.build_design_fields())

    def compare_likelihood(self) -> None:
        """The probabilities of all paths sum to 1."""
        case = self.case
        set_paths = build_set_paths(case, self.paths).drop_duplicates()
        records = [*self.paths.to_dict("records"), *set_paths.to_dict("records")]
        data = case.build_data([build_cells(case, path) for path in records])
        evaluation = ordmark.evaluate(case.build_model("likelihood"), data, progress=False)
        likelihoods = np.exp(-evaluation.subjects["ofv"].to_numpy() / 2)
        self.likelihoods = pd.Series(likelihoods[: len(self.paths)])
        self.set_likelihoods = pd.Series(likelihoods[len(self.paths) :], pd.MultiIndex.from_frame(set_paths))
        totals = pd.Series({source: self.get_probabilities(source).sum(skipna=False) for source in ("data", "design")})
        assert_close("the total probability", totals, pd.Series(1.0, totals.index), LIKELIHOOD_TOLERANCE)

    def compare_sets(self) -> None:
        """The likelihood of a set is the sum over its members."""
        set_paths = build_set_paths(self.case, self.paths)
        expected = set_paths.assign(likelihood=self.likelihoods).groupby(list(set_paths.columns))["likelihood"].sum()
        assert_close("the likelihood of a set", self.set_likelihoods, expected, LIKELIHOOD_TOLERANCE)

    def compare_forecast(self) -> None:
        """The forecast of the third visit of outcome A, after a set if there is one, is a ratio of probabilities."""
        case = self.case
        outcome = case.outcomes[0]
        first_column, second_column, _ = list_score_columns(outcome)
        first_time, second_time, last_time = outcome.visits
        cells = {("A", first_time): outcome.first_score, ("A", second_time): SET_CELL if case.set_members else 0}
        is_match = self.paths[first_column].eq(outcome.first_score)
        is_match &= self.paths[second_column].isin(case.set_members or [0])
        probabilities = self.likelihoods * is_match / self.likelihoods[is_match].sum()
        expected = probabilities.groupby(list_state_labels(case, outcome, self.paths, last_time)).sum()
        prediction = ordmark.predict(
            case.build_model("data"), case.build_data([cells]), subject=1, until=last_time, progress=False
        )
        actual = prediction.probabilities.query("forecast").set_index("level")["estimate"]
        tolerance = FORECAST_TOLERANCE if case.has_random_effect else PREDICTION_TOLERANCE
        assert_close("the forecast", actual, expected, tolerance)

    def compare_simulation(self, source: str) -> None:
        """Simulated paths have the frequencies of the likelihood, jointly and for each outcome alone."""
        case = self.case
        replicate_count = SAMPLE_SIZE if source == "data" else SAMPLE_SIZE // PATIENT_COUNT
        seed = 2 * self.seed + (source == "design")
        rows = ordmark.simulate(
            case.build_model(source), self.build_input(source), replicates=replicate_count, seed=seed, progress=False
        )
        simulated_paths = extract_paths(case, rows)
        if len(simulated_paths) != SAMPLE_SIZE:
            raise DisagreementError(f"{len(simulated_paths)} subjects were simulated, expected {SAMPLE_SIZE}")
        reference = self.paths.assign(probability=self.get_probabilities(source))
        column_groups = [list_score_columns(outcome) for outcome in case.graded_outcomes]
        column_groups += [["exit", "exit_time"], list(self.paths.columns)]
        for columns in column_groups:
            probabilities = reference.groupby(columns)["probability"].sum()
            assert_frequencies(", ".join(columns), simulated_paths.groupby(columns).size(), probabilities)

    def compare_prediction(self, source: str, outcome: Outcome) -> None:
        """The population prediction of ``outcome`` has the marginals of the likelihood."""
        prediction = self.predict_population(source, outcome)
        table = prediction.probabilities
        expected = compute_marginals(self.case, outcome, self.paths, self.get_probabilities(source))
        if not outcome.is_graded:  # each visit has two rows, whose labels the manual does not specify
            table["level"] = np.where(table.groupby("time").cumcount() == 0, "no event", "event")
            if not table["time"].eq(0).any():  # the start of the time at risk need not be a visit
                expected = expected[expected.index.get_level_values("time") > 0]
        assert_close("the probability", table.set_index(["time", "level"])["estimate"], expected, PREDICTION_TOLERANCE)
        if source == "design" and outcome.is_graded:
            self.times_at_least[outcome.name] = prediction.time_at_least.set_index("level")["estimate"]

    def compare_prediction_rejection(self, outcome: Outcome) -> None:
        """`predict` rejects ``outcome``, whose chain reads another outcome's scores."""
        try:
            self.predict_population("data", outcome)
        except ordmark.InputError as error:
            if ".prev" in str(error):
                return
            raise
        raise DisagreementError(f"{outcome.name} reads another outcome's prev, and its prediction was not rejected")

    def predict_population(self, source: str, outcome: Outcome) -> ordmark.Prediction:
        model = self.case.build_model(source)
        return ordmark.predict(model, self.build_input(source), outcome=outcome.name, population=True, progress=False)

    def compare_trial(self) -> None:
        """A trial without rules has the grades of the likelihood at each visit, and the same highest grades."""
        outcome = self.case.outcomes[0]
        grades = list(range(1, outcome.level_count))
        scenario = ordmark.Scenario(
            patients=SAMPLE_SIZE // 32,
            draws=32,
            seed=self.seed,
            outcome=outcome.name,
            grades=grades,
            **self.case.build_design_fields(),
        )
        trial = ordmark.trial(scenario, self.case.build_model("design"), progress=False)
        measures = trial.table.set_index("measure")["estimate"]
        self.trial_times = pd.Series({str(grade): measures[f"time at grade {grade}+"] for grade in grades})
        probabilities = self.get_probabilities("design")
        for time in outcome.visits:
            labels = self.paths[format_score_column(outcome, time)].astype(str).replace(str(MISSING), "left")
            counts = trial.grades[trial.grades["time"] == time].set_index("grade")["share"] * SAMPLE_SIZE
            if not np.isclose(counts.sum(), SAMPLE_SIZE):
                raise DisagreementError(f"the grades at time {time} sum to {counts.sum() / SAMPLE_SIZE}, expected 1")
            assert_frequencies(f"the grades at time {time}", counts, probabilities.groupby(labels).sum())
        highest_scores = self.paths[list_score_columns(outcome)].max(axis=1).to_numpy()
        for grade in grades:
            has_reached = (highest_scores >= grade).astype(float)
            measure = f"ever at grade {grade}+"
            variance = compute_variance(has_reached, probabilities)
            assert_sample_mean(measure, measures[measure], probabilities @ has_reached, variance)

    def compare_time_at_grade(self) -> None:
        """A trial's time at each grade is the `time_at_least` of `predict`, which is that of the likelihood.

        The manual does not say whether a first visit after time 0 stands for the time since 0 or for no time. Either
        convention is accepted, if `trial` and `predict` share it.
        """
        outcome = self.case.outcomes[0]
        probabilities = self.get_probabilities("design")
        scores = self.paths[list_score_columns(outcome)].to_numpy()
        for level, predicted_time in self.times_at_least[outcome.name].items():
            is_at_least = scores >= int(level)
            candidates = [is_at_least @ np.diff(outcome.visits, prepend=start) for start in (0, outcome.visits[0])]
            errors = [abs(probabilities @ durations - predicted_time) for durations in candidates]
            durations = candidates[np.argmin(errors)]
            if not min(errors) <= PREDICTION_TOLERANCE * outcome.visits[-1]:
                raise DisagreementError(
                    f"time_at_least {level} is {predicted_time:.4f}, expected {probabilities @ durations:.4f}"
                )
            label = f"with the first visit at {outcome.visits[0]}, the trial's time at grade {level}+"
            variance = compute_variance(durations, probabilities)
            assert_sample_mean(label, self.trial_times[level], predicted_time, variance)

    def list_comparisons(self) -> Iterator[tuple[str, Callable[[], None]]]:
        """Yield the name and function of each comparison that applies. Each must run before the next is requested."""
        case = self.case
        if case.set_members:
            yield "sets", self.compare_sets
        if is_forecast_comparable(case):
            yield "forecast after a set" if case.set_members else "forecast", self.compare_forecast
        for source in ("data", "design"):
            yield f"simulate on {source}", partial(self.compare_simulation, source)
        for outcome in case.outcomes:
            if is_prediction_rejected(outcome):
                yield f"refusal to predict {outcome.name}", partial(self.compare_prediction_rejection, outcome)
            elif not (case.is_ended_by_exit(outcome) and is_prediction_rejected(case.exit_outcome)):
                for source in ("data", "design"):
                    yield f"predict {outcome.name} on {source}", partial(self.compare_prediction, source, outcome)
        yield "trial", self.compare_trial
        if self.trial_times is not None and "A" in self.times_at_least:
            yield "time at grade", self.compare_time_at_grade


def is_prediction_rejected(outcome: Outcome) -> bool:
    """Return whether the scores of ``outcome``, or an exit in its continuous-time chain, read another outcome."""
    return outcome.scores_read_other_outcome or (
        outcome.exit_reads_other_outcome and outcome.family in CONTINUOUS_FAMILIES
    )


def is_forecast_comparable(case: Case) -> bool:
    """Return whether repeating the last gap and dose after two visits reproduces the third visit of ``case``."""
    outcome = case.outcomes[0]
    if len(case.outcomes) > 1 or len(outcome.visits) < 3 or len(set(np.diff(outcome.visits))) > 1:
        return False
    # Under "same" the first score is informative about a latent variable, and under "condition" it is not.
    if outcome.first_rule == "same" and (case.has_random_effect or "unaffected" in outcome.keys):
        return False
    return len(set(case.doses[outcome.visits[0] :])) == 1


def compare_case(case: Case, seed: int) -> CaseResult:
    """Run every comparison that applies to ``case``, with simulations seeded from ``seed``."""
    result = CaseResult()
    comparison = CaseComparison(case, seed)
    result.run_comparison("likelihood", comparison.compare_likelihood)
    if result.agreements:
        for name, function in comparison.list_comparisons():
            result.run_comparison(name, function)
    return result
