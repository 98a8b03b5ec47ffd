"""Runs samplers in rounds, in shuffled order, and compares them round by round.

Two samplers are compared by the median ratio of their samples from the same rounds, so a machine
whose speed drifts favours neither. Ratios are kept as logarithms.
"""

import contextlib
import gc
import math
import random
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .timer import Sampler

_MIN_ROUNDS = 6  # before a standard error is trusted, or a time limit ends the rounds
_MAX_ROUNDS = 40
_TIME_LIMIT_SECONDS = 3.0
_TIE = 0.005  # a smaller difference counts as none
# After so many rounds, a sampler is dropped if it was this much slower in each of them.
_CLEAR_LOSS = {1: math.log(3), 2: math.log(1.3), 3: math.log(1.15)}
_LONGEST_INTERRUPTION = 0.02  # seconds
_MAD_TO_DEVIATION = 1.4826
_MEDIAN_TO_MEAN_ERROR = 1.2533

Samples = Mapping[str, Sequence[float]]


class Timing(NamedTuple):
    seconds: float
    spread: float  # the relative standard deviation of its samples
    error: float  # the relative standard error of its ratio to the one that it was compared with


def _log_ratios(own: Sequence[float], other: Sequence[float]) -> list[float]:
    return [math.log(mine / theirs) for mine, theirs in zip(own, other, strict=False)]


def _deviation(values: Sequence[float]) -> float:
    """Estimates the standard deviation in a way that ignores outliers."""
    median = statistics.median(values)
    return _MAD_TO_DEVIATION * statistics.median(abs(value - median) for value in values)


def _standard_error(values: Sequence[float]) -> float:
    return _MEDIAN_TO_MEAN_ERROR * _deviation(values) / math.sqrt(len(values))


def _timings(samples: Samples, compared_with: Mapping[str, str]) -> dict[str, Timing]:
    """The one sampler that is compared with no other gets its median. The rest follow by ratios."""

    def timing(name: str) -> Timing:
        logs = [math.log(sample) for sample in samples[name]]
        if name not in compared_with:
            return Timing(statistics.median(samples[name]), _deviation(logs), _standard_error(logs))
        ratios = _log_ratios(samples[name], samples[compared_with[name]])
        seconds = timing(compared_with[name]).seconds * math.exp(statistics.median_low(ratios))
        return Timing(seconds, _deviation(logs), _standard_error(ratios))

    return {name: timing(name) for name in samples}


class _Rounds:
    def __init__(self, samplers: Mapping[str, Sampler], time_limit: float) -> None:
        self._samplers = samplers
        self._shuffler = random.Random(0)
        self._deadline = time.monotonic() + time_limit
        self.samples: dict[str, list[float]] = {name: [] for name in samplers}
        self.count = 0

    def run(self, names: Sequence[str]) -> None:
        for name in self._shuffler.sample(names, len(names)):
            self.samples[name].append(max(self._samplers[name](), 1e-9))
        self.count += 1

    def is_out_of_time(self) -> bool:
        return self.count >= _MIN_ROUNDS and time.monotonic() > self._deadline


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_without_garbage_collection()
def time_all(
    samplers: Sequence[Sampler], max_rounds: int, time_limit: float = math.inf
) -> list[Timing]:
    """Times every sampler in every round. The others are compared with the first."""
    names = [str(index) for index in range(len(samplers))]
    rounds = _Rounds(dict(zip(names, samplers, strict=True)), time_limit)
    while rounds.count < max_rounds and not rounds.is_out_of_time():
        rounds.run(names)
    return list(_timings(rounds.samples, dict.fromkeys(names[1:], names[0])).values())


def _fastest(samples: Samples, names: Sequence[str]) -> str:
    typical = [statistics.median(each) for each in zip(*(samples[n] for n in names), strict=True)]
    return min(names, key=lambda name: statistics.median(_log_ratios(samples[name], typical)))


def _is_slower(ratios: Sequence[float], seconds_sampled: float) -> bool:
    if len(ratios) < len(_CLEAR_LOSS) and seconds_sampled < _LONGEST_INTERRUPTION:
        return False  # one interruption by another program could explain it
    if len(ratios) < _MIN_ROUNDS:
        return min(ratios) > _CLEAR_LOSS.get(len(ratios), _CLEAR_LOSS[3])
    return statistics.median(ratios) > 4 * _standard_error(ratios) + _TIE


def _is_tied(ratios: Sequence[float]) -> bool:
    return abs(statistics.median(ratios)) + 2 * _standard_error(ratios) < _TIE


@_without_garbage_collection()
def find_fastest(samplers: Mapping[str, Sampler], known: str | None = None) -> dict[str, Timing]:
    """Times the samplers, and drops each one as soon as it is clearly slower than the fastest.

    `known` already has a time from an earlier comparison, so it stops once it is the only one left.
    """
    rounds, remaining = _Rounds(samplers, _TIME_LIMIT_SECONDS), list(samplers)
    samples, compared_with = rounds.samples, dict[str, str]()
    while rounds.count < _MAX_ROUNDS and not rounds.is_out_of_time():
        rounds.run(remaining)
        fastest = _fastest(samples, remaining)
        ratios = {n: _log_ratios(samples[n], samples[fastest]) for n in remaining if n != fastest}
        compared_with |= dict.fromkeys(ratios, fastest)
        compared_with.pop(fastest, None)
        slower = [name for name in ratios if _is_slower(ratios[name], sum(samples[name]))]
        remaining = [name for name in remaining if name not in slower]
        are_tied = all(_is_tied(ratios[name]) for name in remaining if name != fastest)
        if remaining == [known] or (rounds.count >= _MIN_ROUNDS and are_tied):
            break
    timings = _timings(samples, compared_with)
    floor = timings[fastest].seconds  # a dropped sampler never comes out ahead
    return {name: each._replace(seconds=max(each.seconds, floor)) for name, each in timings.items()}
