"""Drawing a `Case` from a seed: a random model, with its design."""

import itertools
from typing import Any

import numpy as np
from model_cases import CONTINUOUS_FAMILIES, SET_CELL, Case, Exit, Outcome

MAX_SCORE_PATHS = 108
MAX_COMPILATION_COST = 5  # see `_estimate_compilation_cost`


def draw_case(seed: int) -> Case:
    """Return the case of ``seed``. Candidates are drawn until one is supported."""
    rng = np.random.default_rng(seed)
    while True:
        case = _draw_candidate(rng)
        if _is_supported(case):
            case.features |= _list_features(case)
            return case


def _choose_option(rng: np.random.Generator, options: list[Any]) -> Any:
    return options[rng.integers(len(options))]


def _draw_value(rng: np.random.Generator, minimum: float, maximum: float) -> float:
    return round(float(rng.uniform(minimum, maximum)), 3)


def _draw_candidate(rng: np.random.Generator) -> Case:
    has_second_outcome = rng.random() < 0.6
    has_own_visits = has_second_outcome and rng.random() < 0.4
    visits = (0, 2, 4) if has_own_visits else _choose_option(rng, [(0, 2, 4), (0, 2, 4), (0, 2, 6), (2, 4, 6), (2, 4)])
    case = Case(
        visits=visits,
        regimen=_draw_regimen(rng),
        state_input=_choose_option(rng, [None, None, None, "DOSE", "cmt"]),
        has_random_effect=rng.random() < 0.4,
    )
    if has_own_visits:
        case.own_visits = _choose_option(rng, [(2, 4), (1, 3), (0, 4), (1, 4), (0, 1, 3)])
    if case.state_input:
        _add_state(rng, case)
    case.outcomes.append(_draw_graded_outcome(rng, case, "A", visits))
    if has_second_outcome:
        case.outcomes.append(_draw_graded_outcome(rng, case, "B", case.own_visits or visits))

    exit_kind = _choose_option(rng, ["none", "exit", "tte"])
    is_previous_score_read = any(outcome.scores_read_other_outcome for outcome in case.outcomes)
    if exit_kind == "exit":
        is_previous_score_read |= _add_exits(rng, case)
    elif exit_kind == "tte":
        is_previous_score_read |= _add_tte_outcome(rng, case)
    if case.exit_outcome and len(case.outcomes) > 1:
        case.is_terminal = rng.random() < 0.7

    first_outcome = case.outcomes[0]
    sets = [(0, 1), (1, 2)][: first_outcome.level_count - 1]
    if first_outcome.family == "sojourn":  # a set that includes the lowest level would hide the onset
        sets = sets[1:]
    if not is_previous_score_read and rng.random() < 0.5 and sets:
        case.set_members = _choose_option(rng, sets)
        first_outcome.keys["sets"] = {str(SET_CELL): list(case.set_members)}
    return case


def _draw_regimen(rng: np.random.Generator) -> dict[str, Any]:
    dose = _draw_value(rng, 0.8, 1.5)
    kind = _choose_option(rng, ["constant", "cycles", "titration"])
    if kind == "cycles":
        on_duration, off_duration = _choose_option(rng, [(2, 2), (2, 2), (1, 1), (2, 1), (3, 1)])
        return {"dose": dose, "on": on_duration, "off": off_duration}
    if kind == "titration":
        return {"titration": [(0, _draw_value(rng, 0.1, 0.4)), (_choose_option(rng, [1, 2, 2, 3]), dose)]}
    return {"dose": dose}


def _add_state(rng: np.random.Generator, case: Case) -> None:
    case.parameters["elimination"] = _draw_value(rng, 0.5, 1)
    rate = "elimination"
    if case.has_random_effect and rng.random() < 0.3:
        rate = "elimination * exp(0.3 * eta)"
        case.features.add("random effect in a state")
    if case.state_input == "cmt":
        case.states["exposure"] = {"derivative": f"-{rate} * exposure", "cmt": 1}
    else:
        case.states["exposure"] = f"{rate} * (DOSE - exposure)"


def _draw_graded_outcome(rng: np.random.Generator, case: Case, name: str, visits: tuple[int, ...]) -> Outcome:
    family = _choose_option(
        rng, ["po", "mctmm", "mctmm", "dtmm", "ctmm", "ctmm", "count", "custom", "sojourn", "sojourn"]
    )
    outcome = Outcome(name, family, visits, level_count=_choose_option(rng, [2, 3, 3]), chain_family=family)
    outcome.keys["levels"] = list(range(outcome.level_count))
    if family == "sojourn":
        outcome.chain_family = _choose_option(rng, ["dtmm", "mctmm", "ctmm", "count"])
        outcome.keys["markov"] = outcome.chain_family
        outcome.parameters |= {"median": _draw_value(rng, 1.5, 4), "shape": _draw_value(rng, 0.7, 1.6)}
    has_memory = family not in ("po", "custom") or rng.random() < 0.5
    if outcome.is_discrete and has_memory:
        outcome.step = 1 if any(time % 2 for time in visits) else _choose_option(rng, [1, 2])
        outcome.keys["step"] = outcome.step
    _add_first_rule(rng, outcome, has_memory)

    exposures = ["state"] if case.state_input else ["dose"]
    if name != "A":
        exposures += ["dose", None]
    outcome.exposure = _choose_option(rng, exposures)
    case.parameters[f"slope_{name}"] = _draw_value(rng, 0.5, 1.1) * _choose_option(rng, [1, 1, -1])
    regressor = {"state": "exposure", "dose": "{dose}", None: "0.3"}[outcome.exposure]
    terms = [f"slope_{name} * {regressor}"]
    if case.has_random_effect:
        terms.append("eta")
    if family in ("po", "custom") and has_memory:
        terms.append("0.8 * prev")
    if name != "A" and rng.random() < 0.2:
        terms.append("0.7 * A.prev")
        outcome.scores_read_other_outcome = True
    if outcome.exposure == "state" and not outcome.is_discrete and rng.random() < 0.4:
        outcome.keys["rates"] = "end"
    _add_family_values(rng, outcome, " + ".join(terms))
    if rng.random() < 0.2:
        outcome.keys["unaffected"] = True
        outcome.parameters["unaffected"] = _draw_value(rng, 0.15, 0.4)
        if outcome.first_rule in ("level", "first_interval"):  # a mixture must start at the lowest level
            outcome.keys["first"] = 0
    return outcome


def _add_first_rule(rng: np.random.Generator, outcome: Outcome, has_memory: bool) -> None:
    if outcome.family == "sojourn":
        rules = ["level", "level", "condition"]
    elif not has_memory:
        rules = ["steady", "steady", "condition"]
    elif outcome.family in ("po", "custom"):
        rules = ["same", "condition", "level", "first_interval"]
    else:
        rules = ["steady", "steady", "same", "condition", "level", "first_interval"]
    outcome.first_rule = _choose_option(rng, rules)
    if outcome.first_rule in ("level", "first_interval"):
        outcome.keys["first"] = 0 if outcome.family == "sojourn" else int(rng.integers(outcome.level_count))
    else:
        outcome.keys["first"] = outcome.first_rule
    if outcome.first_rule == "level":  # time 0 holds the assumed score
        outcome.visits = tuple(time for time in outcome.visits if time > 0)
    if outcome.first_rule == "first_interval":
        outcome.keys["first_interval"] = outcome.step or _choose_option(rng, [1, 2])
    if outcome.first_rule == "same" and not outcome.is_discrete and outcome.visits[0] == 0:
        outcome.keys["first_interval"] = 1
    if outcome.first_rule in ("same", "condition"):
        weights = rng.uniform(1, 3, outcome.level_count)
        outcome.baseline = tuple((weights / weights.sum()).tolist())
        outcome.first_score = int(rng.integers(outcome.level_count))


def _draw_thresholds(rng: np.random.Generator, level_count: int, suffix: str = "", shift: float = 0) -> dict:
    thresholds = {f"alpha_1{suffix}": _draw_value(rng, shift - 0.7, shift + 0.5)}
    if level_count == 3:
        thresholds[f"b_2{suffix}"] = _draw_value(rng, -1.6, -0.8)
    return thresholds


def _add_family_values(rng: np.random.Generator, outcome: Outcome, effect: str) -> None:
    """Add to ``outcome`` the parameters of its chain's family, and the keys that apply the expression ``effect``."""
    family = outcome.chain_family
    level_count = outcome.level_count
    if family == "custom":
        upper = f"expit({effect} - 0.4)"
        upper_levels = [upper] if level_count == 2 else [f"0.6 * {upper}", f"0.4 * {upper}"]
        outcome.keys["probabilities"] = [f"1 - {upper}", *upper_levels]
        return
    outcome.keys["effect"] = effect
    if family == "po":
        outcome.parameters |= _draw_thresholds(rng, level_count)
    elif family == "mctmm":
        outcome.parameters |= _draw_thresholds(rng, level_count) | {"met": _draw_value(rng, 0.8, 3)}
    elif family == "dtmm" and rng.random() < 0.5:
        outcome.keys["thresholds"] = "shared"
        outcome.parameters |= _draw_thresholds(rng, level_count, shift=-0.5)
        outcome.parameters |= {f"shift_from_{level}": _draw_value(rng, 0.8, 2) for level in range(1, level_count)}
    elif family == "dtmm":
        for level in range(level_count):
            outcome.parameters |= _draw_thresholds(rng, level_count, f"_from_{level}", shift=level - 0.7)
    elif family == "ctmm":
        outcome.keys["moves"] = _choose_option(rng, ["neighbours", "all"])
        for source, target in itertools.permutations(range(level_count), 2):
            if abs(source - target) == 1 or outcome.keys["moves"] == "all":
                outcome.parameters[f"rate_{source}_{target}"] = _draw_value(rng, 0.1, 0.5)
    else:
        outcome.parameters["mean"] = _draw_value(rng, 0.3, 0.5) * (level_count - 1)
        outcome.parameters["dispersion"] = _draw_value(rng, 0.02, 0.1)
        outcome.parameters["stay"] = _draw_value(rng, 0.2, 0.5)
        outcome.parameters |= {f"move_{size}": _draw_value(rng, 0.1, 0.4) for size in range(1, level_count)}


def _draw_hazard(rng: np.random.Generator, case: Case, outcome: Outcome, prefix: str, terms: list[str]) -> dict:
    """Return the keys of a hazard whose effect includes ``terms``. Its parameters go to ``outcome`` with ``prefix``."""
    forms = ["constant", "weibull", "gompertz", "loglogistic"]
    if not outcome.holds_rates:
        forms.append("expression")
    form = _choose_option(rng, forms)
    case.features.add(f"hazard: {form}")
    keys = {"hazard": "0.03 + 0.004 * t * t" if form == "expression" else form}
    values = {}
    if form in ("constant", "gompertz"):
        values["rate"] = _draw_value(rng, 0.03, 0.08)
    if form == "gompertz":
        values["growth"] = _draw_value(rng, -0.2, 0.25)
    if form in ("weibull", "loglogistic"):
        values = {"median": _draw_value(rng, 7, 12), "shape": _draw_value(rng, 0.7, 1.6)}
    outcome.parameters |= {prefix + name: value for name, value in values.items()}

    terms = list(terms)
    if rng.random() < 0.3:
        reads_state = case.state_input is not None and not outcome.holds_rates
        terms.append("0.5 * exposure" if reads_state else "0.5 * DOSE")
        case.features.add("hazard reads a state" if reads_state else "hazard reads DOSE")
    if case.has_random_effect and rng.random() < 0.5:
        terms.append("0.5 * eta")
    if terms:
        keys["effect"] = " + ".join(terms)
    return keys


def _add_exits(rng: np.random.Generator, case: Case) -> bool:
    """Add one or two exits to outcome A. Return whether a hazard reads the last observed score of A."""
    outcome = case.outcomes[0]
    reads_previous_score = rng.random() < 0.7
    terms = ["0.6 * prev"] if reads_previous_score else []
    can_read_other_outcome = len(case.outcomes) > 1 and not case.outcomes[1].scores_read_other_outcome
    if can_read_other_outcome and outcome.family != "sojourn" and rng.random() < 0.3:
        terms.append("0.5 * B.prev")
        outcome.exit_reads_other_outcome = True
    for name, cell in [("lost", 8), ("death", 9)][: _choose_option(rng, [1, 1, 2])]:
        keys = _draw_hazard(rng, case, outcome, f"{name}.", terms)
        outcome.exits.append(Exit(name, cell, rng.random() < 0.5, keys))
    return reads_previous_score and outcome.family not in CONTINUOUS_FAMILIES


def _add_tte_outcome(rng: np.random.Generator, case: Case) -> bool:
    """Add the tte outcome E. Return whether its hazard reads the last observed score of A."""
    outcome = Outcome("E", "tte", case.visits)
    sources = [source.name for source in case.outcomes if not source.scores_read_other_outcome and rng.random() < 0.65]
    outcome.exit_reads_other_outcome = bool(sources)
    keys = _draw_hazard(rng, case, outcome, "", [f"0.6 * {name}.prev" for name in sources])
    is_exact = rng.random() < 0.6
    outcome.exits.append(Exit("E", 8, is_exact, keys))
    if rng.random() < 0.15:
        outcome.keys["unaffected"] = True
        outcome.parameters["unaffected"] = _draw_value(rng, 0.15, 0.4)
    case.outcomes.append(outcome)
    return "A" in sources


def _is_supported(case: Case) -> bool:
    """Return whether ``case`` is small enough, and its design has one documented equivalent in data."""
    graded_outcomes = case.graded_outcomes
    if np.prod([outcome.level_count ** len(outcome.visits) for outcome in graded_outcomes]) > MAX_SCORE_PATHS:
        return False
    if _estimate_compilation_cost(case) > MAX_COMPILATION_COST:
        return False
    for outcome in graded_outcomes:
        if len(outcome.visits) < 2:  # data with one score for each subject is read as a design
            return False
        if "on" in case.regimen and outcome.exposure == "state" and (outcome.is_discrete or outcome.holds_rates):
            return False
        # The likelihood is taken under "condition", which has no time at risk before the first visit.
        if outcome.first_rule == "same" and outcome.exits:
            return False
        if not _is_previous_score_known(case, outcome):
            return False
        if outcome.exits and outcome.risk_start < 0:
            return False
        # These exits are binned by the outcome's own visits, so the bins cannot resolve another outcome's.
        if outcome.exits and case.own_visits and (outcome.holds_rates or outcome.first_rule == "first_interval"):
            return False
        if outcome.reads_mean_dose and not _is_mean_dose_defined(case, outcome):
            return False
    return True


def _estimate_compilation_cost(case: Case) -> float:
    """Return the relative time to compile the kernels of ``case``, which dominates its run time.

    A discrete-time chain costs about 1. A continuous-time chain costs about 1 for each state of its rate matrix, and
    more if the rates vary. A random effect needs the likelihood's kernels at further widths.
    """
    cost = 0.0
    for outcome in case.outcomes:
        if outcome.chain_family in CONTINUOUS_FAMILIES:
            cost += outcome.level_count + (outcome.exposure == "state" and not outcome.holds_rates)
        elif outcome.is_graded:
            cost += 1.5 if outcome.chain_family == "count" else 1
        if outcome.family in CONTINUOUS_FAMILIES:
            cost += len(outcome.exits) + any(exit_.keys["hazard"] != "constant" for exit_ in outcome.exits)
        elif outcome.exits:
            cost += 0.5
        if outcome.family == "sojourn":
            cost += 0.5
    return 1.6 * cost if case.has_random_effect else cost


def _is_previous_score_known(case: Case, source: Outcome) -> bool:
    """Return whether ``source`` has an observed or assumed score wherever another outcome reads its `prev`."""
    if source.first_rule in ("level", "first_interval"):
        return True
    reference = f"{source.name}.prev"
    for reader in case.outcomes:
        if reference in str(reader.exits) and source.visits[0] > reader.risk_start:
            return False
        if reference in str(reader.keys):
            reads_at_start = reader.first_rule in ("steady", "same")
            if source.visits[0] > reader.risk_start or (reads_at_start and source.visits[0] == reader.risk_start):
                return False
    return True


def _is_mean_dose_defined(case: Case, outcome: Outcome) -> bool:
    """Return whether a design defines the dose at every step of the discrete-time ``outcome``."""
    has_no_earlier_step = outcome.first_rule in ("steady", "first_interval")
    if has_no_earlier_step and len(set(case.doses[: outcome.visits[0]])) > 1:
        return False
    has_unobserved_steps = len(outcome.step_times) > len(outcome.visits)
    reader_count = sum(reader.exposure == "dose" for reader in case.outcomes)
    has_other_reader = reader_count > 1 or case.state_input == "DOSE" or "hazard reads DOSE" in case.features
    return not (has_unobserved_steps and case.has_dose_change_in_step(outcome) and has_other_reader)


def _list_features(case: Case) -> set[str]:
    exit_outcome = case.exit_outcome
    regimen_kind = "constant"
    if "on" in case.regimen:
        regimen_kind = "cycles"
    elif "titration" in case.regimen:
        regimen_kind = "titration"
    features = {f"regimen: {regimen_kind}"}
    conditions = {
        "random effect": case.has_random_effect,
        f"state: {case.state_input}": case.state_input is not None,
        "two graded outcomes": len(case.graded_outcomes) == 2,
        "first visit of A after time 0": case.outcomes[0].visits[0] > 0,
        "own visits": bool(case.own_visits),
        "sets": bool(case.set_members),
        "terminal = false": not case.is_terminal,
        "prediction across outcomes": exit_outcome is not None
        and len(case.outcomes) > 1
        and (case.is_terminal or exit_outcome.exit_reads_other_outcome),
    }
    features |= {name for name, is_present in conditions.items() if is_present}
    for outcome in case.outcomes:
        family = f"sojourn with {outcome.chain_family}" if outcome.family == "sojourn" else outcome.family
        features.add(f"family: {family}")
        features |= {"exit: exact" if exit_.is_exact else "exit: interval" for exit_ in outcome.exits}
        conditions = {
            f"first: {outcome.first_rule}": outcome.is_graded,
            "unaffected": "unaffected" in outcome.keys,
            "rates: end": outcome.holds_rates,
            "unobserved steps": len(outcome.step_times) > len(outcome.visits),
            "mean dose": outcome.reads_mean_dose and case.has_dose_change_in_step(outcome),
            "competing exits": len(outcome.exits) > 1,
            "scores read another outcome": outcome.scores_read_other_outcome,
            "hazard reads another outcome": outcome.exit_reads_other_outcome,
        }
        features |= {name for name, is_present in conditions.items() if is_present}
    return features
