"""The default bins of a time or an exposure."""

import numpy as np

from ordmark.data.strata import assign_bins


def test_assign_bins_balances_the_bins_after_a_common_baseline_time():
    times = np.r_[np.zeros(60), np.linspace(1, 9, 330)]

    bin_sizes = np.bincount(assign_bins(times, times, None))

    assert bin_sizes.tolist() == [60] + [30] * 11
