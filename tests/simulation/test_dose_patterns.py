"""A dosing cycle is recovered from its own history."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ordmark.simulation.dose_patterns import find_dose_cycle, repeat_dose_cycle
from ordmark.simulation.regimens import restore_fraction


@given(
    on_days=st.integers(1, 28),
    off_days=st.integers(0, 14),
    daily_doses=st.sampled_from([[(0, 50)], [(0, 50), (0.5, 50)], [(0, 100), (10 / 24, 50)]]),
    cycle_count=st.integers(2, 4),
    extra_days=st.integers(0, 20),
)
def test_repeat_dose_cycle_continues_any_cycle_that_was_seen_twice(
    on_days, off_days, daily_doses, cycle_count, extra_days
):
    period = on_days + off_days
    known_until = cycle_count * period + extra_days
    until = known_until + 100
    days = [day for day in range(until) if day % period < on_days]
    times, amounts = np.array([(day + offset, amount) for day in days for offset, amount in daily_doses], float).T
    is_known = times < known_until

    cycle = find_dose_cycle(times[is_known], amounts[is_known, None])
    indices, new_times = repeat_dose_cycle(times[is_known], cycle, known_until, until - 1e-6)

    assert new_times == pytest.approx(times[~is_known])
    assert amounts[indices].tolist() == amounts[~is_known].tolist()


@pytest.mark.parametrize(
    ("duration", "expected"), [(0.142857, 1 / 7), (0.143, 1 / 7), (0.333, 1 / 3), (0.14, 0.14), (0.123, 0.123), (7, 7)]
)
def test_restore_fraction_changes_only_rounded_fractions(duration, expected):
    assert restore_fraction(duration) == expected
