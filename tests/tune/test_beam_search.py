"""The search of a large space of variants, on made-up timings."""

import itertools
import random

import pytest

from kernmill.tune.beam_search import BeamSearch
from sample_records import candidate


@pytest.mark.parametrize("seed", range(8))
def test_a_search_gets_near_the_best_of_a_rugged_space(seed):
    rng = random.Random(seed)
    space = list(itertools.product(range(8), range(5), range(4), range(4)))
    centre = rng.choice(space)

    def cost(point):
        gaps = [own - middle for own, middle in zip(point, centre, strict=True)]
        return (1 + 0.05 * sum(map(abs, gaps)) + 0.03 * (gaps[0] - gaps[1]) ** 2) * rng.uniform(
            1, 1.02
        )

    truth = {str(point): cost(point) for point in space}
    search = BeamSearch([candidate(str(p), **dict(zip("abcd", p, strict=True))) for p in space])
    times = {name: truth[name] for name in search.spread([], truth, 26)}
    while len(times) < 88 and (steps := search.next_steps(times, truth.keys() - times.keys(), 4)):
        times |= {name: truth[name] for name in steps}
    assert min(times.values()) < 1.03 * min(truth.values())
