"""Imputing a dropout's later doses from a donor: another subject who had the same dosing up to then."""

import numpy as np
import pandas as pd

from ordmark.arrays import (
    FloatArray,
    IntArray,
    compute_offsets,
    expand_counts,
    is_group_end,
    is_group_start,
    round_times,
    search_sorted_times,
)
from ordmark.simulation.dose_patterns import MIN_BREAK_GAPS, DoseSeries

INVERSE_GOLDEN_RATIO = 0.6180339887  # its multiples modulo 1 are evenly spread, which gives reproducible choices
CANDIDATE_COUNT = 64  # matching subjects that are considered as donors for each subject
MATCH_DECIMALS = 6  # times and values are rounded to this many decimals before they are compared
SCALED_FIELDS = slice(2)  # the amount and the rate, which a proportional match rescales
RESUME_GAP_FRACTION = 0.25  # a donor's dose within this fraction of a gap after the recipient's last is the same dose


def impute_events_from_donors(
    series: DoseSeries, subjects: IntArray, known_until: FloatArray, until: FloatArray, *, has_doses: bool
) -> tuple[DoseSeries, FloatArray]:
    """Return later events for ``subjects``, copied from donors, and the updated ``known_until``.

    A donor had the same events or, failing that, the same sequence of dose levels and breaks or, failing that, such a
    sequence in proportion. Among the matches, one whose history lasts longest is taken.

    Args:
        series: The events of every subject.
        subjects: The subjects that need later events.
        known_until: For every subject, the time up to which its events are known.
        until: For every subject, the time up to which its events are needed.
        has_doses: Whether ``series`` holds doses, and not the changes of a column.
    """
    subject_count = len(known_until)
    unit_scales = np.ones(subject_count)
    first_amounts = np.ones(subject_count)
    is_nonzero = series.values[:, 0] != 0
    # The assignment is reversed so that each subject's first amount is written last.
    first_amounts[series.subject[is_nonzero][::-1]] = series.values[is_nonzero, 0][::-1]
    gaps = _find_usual_gaps(series, subject_count) if has_doses else np.zeros(subject_count)
    duplicate_until = _find_last_times(series, subject_count) + gaps * RESUME_GAP_FRACTION
    resume_times = np.maximum(known_until, np.nextafter(duplicate_until, np.inf))

    imputed = series.take_rows(np.zeros(0, dtype=np.int64))
    extended_until = known_until.copy()
    for scales, is_exact in ((unit_scales, True), (unit_scales, False), (first_amounts, False)):
        normalized = series._replace(values=series.values.copy())
        normalized.values[:, SCALED_FIELDS] /= scales[series.subject, None]
        compared = _summarize_doses(normalized, gaps, known_until) if has_doses and not is_exact else normalized
        candidates = find_matching_subjects(compared, subjects, known_until, with_times=is_exact)
        longest_indices = np.minimum(known_until[candidates], until[subjects, None]).argmax(axis=1)
        donors = candidates[np.arange(len(subjects)), longest_indices]
        is_matched = known_until[donors] > known_until[subjects]
        recipients = subjects[is_matched]
        donors = donors[is_matched]
        first_events = search_sorted_times(series.subject, series.time, donors, resume_times[recipients])
        recipient_indices, event_offsets = expand_counts(
            np.searchsorted(series.subject, donors, side="right") - first_events
        )
        events = normalized.take_rows(first_events[recipient_indices] + event_offsets)
        events.values[:, SCALED_FIELDS] *= scales[recipients[recipient_indices], None]
        imputed = imputed.merge_sorted(
            DoseSeries(recipients[recipient_indices], events.time, round_times(events.values))
        )
        extended_until[recipients] = known_until[donors]
        subjects = subjects[~is_matched]
        if not subjects.size:
            break
    return imputed, extended_until


def find_matching_subjects(
    series: DoseSeries, subjects: IntArray, known_until: FloatArray, *, with_times: bool
) -> IntArray:
    """Return candidates (subject, candidate) whose ``series`` so far equals that of each of ``subjects``.

    A subject's history is compared up to its time in ``known_until``, or to its last event if that is later. The values
    must match and, if ``with_times``, so must the times. A subject matches itself. The candidates are `CANDIDATE_COUNT`
    evenly spaced matches, and may repeat.
    """
    covered_until = np.maximum(known_until, np.nextafter(_find_last_times(series, len(known_until)), np.inf))
    # Every prefix of every history gets a key. A prefix is its subject's complete history until the next event.
    counts = np.bincount(series.subject, minlength=len(known_until))
    prefix_subjects, prefix_lengths = expand_counts(counts + 1)
    positions = series.time if with_times else expand_counts(counts)[1]
    fields = pd.DataFrame(np.c_[positions, series.values]).round(MATCH_DECIMALS) + 0.0  # adding 0.0 turns -0.0 into 0.0
    hash_sums = np.r_[np.uint64(0), np.cumsum(pd.util.hash_pandas_object(fields, index=False).to_numpy())]
    first_events = compute_offsets(counts)[prefix_subjects]
    keys = pd.factorize(hash_sums[first_events + prefix_lengths] - hash_sums[first_events])[0]
    is_complete = prefix_lengths == counts[prefix_subjects]
    valid_until = np.where(
        is_complete, covered_until[prefix_subjects], np.r_[series.time, np.inf][first_events + prefix_lengths]
    )

    # The matches of a subject are the prefixes with its key that stay valid for at least as long as its own.
    order = np.lexsort((valid_until, keys))
    own_keys = keys[is_complete][subjects]
    begin = search_sorted_times(keys[order], valid_until[order], own_keys, covered_until[subjects])
    end = np.searchsorted(keys[order], own_keys, side="right")
    quantiles = (subjects[:, None] * INVERSE_GOLDEN_RATIO + np.arange(CANDIDATE_COUNT) / CANDIDATE_COUNT) % 1
    return prefix_subjects[order][begin[:, None] + (quantiles * (end - begin)[:, None]).astype(np.int64)]


def _find_last_times(series: DoseSeries, subject_count: int) -> FloatArray:
    """Return the time of the last event in ``series`` of each of ``subject_count`` subjects, or -inf."""
    last_times = np.full(subject_count, -np.inf)
    last_times[series.subject] = series.time
    return last_times


def _find_usual_gaps(doses: DoseSeries, subject_count: int) -> FloatArray:
    """Return the usual gap between the ``doses`` of each of ``subject_count`` subjects.

    It is the study's median gap, times the power of 2 that brings it nearest to the subject's own median.
    """
    gaps = pd.Series(np.diff(doses.time, prepend=np.nan)).mask(is_group_start(doses.subject))
    gaps = gaps.mask(gaps <= 0)
    if gaps.isna().all():
        return np.zeros(subject_count)
    ratios = gaps.groupby(doses.subject).median().reindex(range(subject_count)) / gaps.median()
    return np.asarray(gaps.median() * 2 ** np.round(np.log2(ratios.fillna(1))), dtype=float)


def _summarize_doses(doses: DoseSeries, usual_gaps: FloatArray, known_until: FloatArray) -> DoseSeries:
    """Return the changes of dose level in ``doses``, with a level of 0 for each break.

    Each level is paired with the subject's gap in ``usual_gaps``. ``known_until`` ends each subject's last gap.
    """
    gaps = usual_gaps[doses.subject]
    next_times = np.where(is_group_end(doses.subject), known_until[doses.subject], np.roll(doses.time, -1))
    is_before_break = next_times - doses.time > MIN_BREAK_GAPS * gaps
    is_change = is_group_start(doses.subject) | np.roll(is_before_break, 1)
    is_change |= np.diff(doses.values[:, 0], prepend=np.nan) != 0
    levels = DoseSeries(doses.subject, doses.time, np.c_[doses.values[:, 0], gaps])
    breaks = DoseSeries(doses.subject, doses.time + MIN_BREAK_GAPS * gaps, 0 * levels.values)
    return levels.take_rows(np.flatnonzero(is_change)).merge_sorted(breaks.take_rows(np.flatnonzero(is_before_break)))
