"""Interleaved timing, on made-up samples."""

import itertools
import math
import random

import pytest

from kernmill.timing.interleaved_timing import find_fastest


def test_clear_losers_are_dropped_early_and_drift_favours_none():
    rng, calls = random.Random(0), dict.fromkeys(("best", "close", "slow", "hopeless"), 0)

    def sampler(name, seconds):
        def sample():
            calls[name] += 1
            drift = 1.5 ** math.sin(sum(calls.values()) / 60)
            return seconds * drift * rng.uniform(1, 1.03)

        return sample

    timings = find_fastest(
        {n: sampler(n, s) for n, s in zip(calls, (1, 1.02, 1.6, 9), strict=True)}, None
    )
    assert sorted(timings, key=timings.get) == list(calls)
    assert timings["slow"].seconds / timings["best"].seconds == pytest.approx(1.6, rel=0.05)
    assert (calls["hopeless"], calls["slow"]) == (1, 2)
    assert calls["close"] >= 6


def test_one_interruption_does_not_put_the_best_out():
    def sampler(*seconds):
        return itertools.chain(seconds, itertools.repeat(seconds[-1])).__next__

    timings = find_fastest({"best": sampler(9e-3, 1e-4), "other": sampler(2e-4)}, None)
    assert (timings["best"].seconds, timings["other"].seconds) == pytest.approx((1e-4, 2e-4))
