"""Random streams are independent of each other."""

import itertools

import numpy as np

from ordmark.simulation.streams import RandomStream, make_rng


def test_make_rng_gives_distinct_streams():
    index_lists = [(), (0,), (1,), (2,), (0, 0), (0, 1), (1, 0), (2, 0)]
    keys = list(itertools.product(range(3), RandomStream, index_lists))
    first_draws = {make_rng(seed, stream, *indices).random() for seed, stream, indices in keys}
    assert len(first_draws) == len(keys)


def test_make_rng_equals_spawned_seed_sequence():
    spawned = np.random.SeedSequence(7).spawn(len(RandomStream))[RandomStream.PATHS].spawn(3)[2]
    assert make_rng(7, RandomStream.PATHS, 2).random() == np.random.default_rng(spawned).random()
