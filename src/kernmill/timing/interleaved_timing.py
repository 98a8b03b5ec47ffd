"""Times entrants in turns, and drops each as soon as it has clearly lost.

Entrants are compared round by round, so a machine whose speed drifts favours none of them.
"""

import math
import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

_MAX_ROUNDS = 40
_FEWEST_FOR_A_VERDICT = 6
_PATIENCE_SECONDS = 3.0  # after which a close race is called, once it has had its fewest rounds
_EVEN = 0.005  # leads below this are no leads
# After so many rounds, an entrant that was this much slower in each of them is out.
_HOPELESS = {1: math.log(3), 2: math.log(1.3), 3: math.log(1.15)}
_LONGEST_INTERRUPTION = 0.02  # seconds
_MAD_TO_ERROR = 1.4826 * 1.2533  # of a median, from the median deviation


class Standing(NamedTuple):
    seconds: float
    noise: float  # the standard error of its ratio to the leader, relatively


def _lags(own: Sequence[float], other: Sequence[float]) -> list[float]:
    return [math.log(mine / theirs) for mine, theirs in zip(own, other, strict=False)]


def _error(values: Sequence[float]) -> float:
    middle = statistics.median(values)
    deviation = statistics.median(abs(value - middle) for value in values)
    return _MAD_TO_ERROR * deviation / math.sqrt(len(values))


def _leader(samples: Mapping[str, Sequence[float]], running: Sequence[str]) -> str:
    usual = [statistics.median(each) for each in zip(*(samples[n] for n in running), strict=True)]
    return min(running, key=lambda name: statistics.median(_lags(samples[name], usual)))


def _has_lost(lags: Sequence[float], spent: float) -> bool:
    if len(lags) < len(_HOPELESS) and spent < _LONGEST_INTERRUPTION:
        return False
    if len(lags) < _FEWEST_FOR_A_VERDICT:
        return min(lags) > _HOPELESS.get(len(lags), _HOPELESS[3])
    return statistics.median(lags) > 4 * _error(lags) + _EVEN


def _is_even(lags: Sequence[float]) -> bool:
    return abs(statistics.median(lags)) + 2 * _error(lags) < _EVEN


def run_heats(
    samplers: Mapping[str, Callable[[], float]], known: str | None
) -> dict[str, Standing]:
    """`known` has a time from an earlier race, so it need not run on alone to get one."""
    samples: dict[str, list[float]] = {name: [] for name in samplers}
    standings: dict[str, tuple[str, float, float]] = {}  # to whom it lost, by what, how surely
    running, shuffler = list(samplers), random.Random(0)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for rounds in range(1, _MAX_ROUNDS + 1):
        for name in shuffler.sample(running, len(running)):
            samples[name].append(max(samplers[name](), 1e-9))
        leader = _leader(samples, running)
        lags = {name: _lags(samples[name], samples[leader]) for name in running if name != leader}
        for name, own in lags.items():
            standings[name] = leader, statistics.median_low(own), _error(own)
        losers = [name for name in lags if _has_lost(lags[name], sum(samples[name]))]
        running = [name for name in running if name not in losers]
        is_settled = all(_is_even(lags[name]) for name in running if name != leader)
        if running == [known] or (
            rounds >= _FEWEST_FOR_A_VERDICT and (is_settled or time.monotonic() > deadline)
        ):
            break

    def lag(name: str) -> float:
        return 0 if name == leader else standings[name][1] + lag(standings[name][0])

    best = statistics.median(samples[leader])
    noises = {name: error for name, (_, _, error) in standings.items()}
    noises[leader] = _error([math.log(sample) for sample in samples[leader]])
    return {name: Standing(best * math.exp(max(lag(name), 0)), noises[name]) for name in samples}
