"""Independent random streams from one seed."""

from enum import IntEnum

import numpy as np


class RandomStream(IntEnum):
    """What a stream is used for. Changing a value changes every seeded result."""

    PATIENTS = 0
    PARAMETERS = 1
    PATHS = 2
    OCCASION_EFFECTS = 3
    TRIAL_ENROLLMENT = 4
    COMPLIANCE = 5
    INDIVIDUAL_CHECKS = 6


def make_rng(seed: int, stream: RandomStream, *indices: int) -> np.random.Generator:
    """Return the generator of ``stream`` under ``seed``, for the block or batch with these ``indices``.

    It is the descendant that repeated `SeedSequence.spawn` gives, addressed directly so that tasks run in any order.
    """
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(stream), *indices)))
