"""A digest that is equal for two fits only if their likelihoods are of the same observations."""

import hashlib
from itertools import pairwise

import numpy as np
import pandas as pd

from ordmark.arrays import IntArray, is_group_start
from ordmark.data import Records
from ordmark.model.scale import OrdinalScale
from ordmark.model.scores import Scores


def compute_score_fingerprint(records: Records, scores: Scores) -> str:
    """Return a digest of each subject's ID in ``records`` and its ``scores`` in order.

    It is invariant to the order of subjects, to labels, and to levels that are never observed. It depends on the unit
    of time only where there is an exact event, whose density does.
    """
    id_ranks = np.argsort(np.argsort(np.array(records.ids, dtype=object)))
    order = np.argsort(id_ranks[records.subject[scores.row_index]], kind="stable")
    rows = scores.row_index[order]
    codes = scores.code[order]
    is_exact_event = scores.is_exact_event[order]
    tokens = np.array(_make_tokens(scores.scale, codes), dtype=object)[codes]
    tokens[is_exact_event] += [f" at {time:.6g}" for time in records.time[rows[is_exact_event]]]
    digest = hashlib.sha256()
    boundaries = np.flatnonzero(is_group_start(records.subject[rows])).tolist()
    for begin, end in pairwise([*boundaries, len(rows)]):
        subject_id = records.ids[records.subject[rows[begin]]]
        digest.update(repr((subject_id, tokens[begin:end].tolist())).encode())
    return digest.hexdigest()


def _make_tokens(scale: OrdinalScale, codes: IntArray) -> list[str]:
    """Return a token for each code of ``scale`` that occurs in ``codes``, and "" for the others.

    Levels are numbered in the order of the scale, then exits and sets in order of appearance. A set's token also lists
    the numbers of the levels that it holds.
    """
    observed_codes = pd.unique(codes).tolist()
    observed_levels = sorted(code for code in observed_codes if code < len(scale.levels))
    other_codes = [code for code in observed_codes if code >= len(scale.levels)]
    tokens = [""] * len(scale.labels)
    for rank, code in enumerate(observed_levels + other_codes):
        members = []
        if code >= scale.state_count:
            members = np.flatnonzero(scale.membership_matrix[code, observed_levels]).tolist()
        tokens[code] = f"{rank} of {members}" if members else str(rank)
    return tokens
