"""Times contenders in turns, so that a change in the machine's speed meets them all alike."""

import abc
import gc
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .contenders import Contender
from .frameworks import GpuFramework

_TURN_SECONDS = 0.01
_ROUNDS = range(5, 16)  # the fewest and the most
_ENOUGH_SECONDS = 0.5  # for each contender
_MAD_TO_DEVIATION = 1.4826

_NAP_SECONDS = 0.01
_MAX_NAPS = 30
_SWEPT_FLOATS = 64 << 20  # 256 MiB, several times a GPU's L2
_MAX_SWEEPS = 32


class Timing(NamedTuple):
    seconds: float
    noise: float  # the spread between turns, relatively


class Clock(abc.ABC):
    @abc.abstractmethod
    def time_one_call(self, contender: Contender) -> float: ...

    def settle(self) -> None:  # noqa: B027
        """Lets the last contender's after-effects pass."""


class CpuClock(Clock):
    def time_one_call(self, contender: Contender) -> float:
        contender.restore()
        call, now = contender.call, time.perf_counter
        start = now()
        call()
        return now() - start

    def settle(self) -> None:
        """A library's threads spin for a while after its call, and would slow the next one's."""
        for _ in range(_MAX_NAPS):
            used = time.process_time()
            time.sleep(_NAP_SECONDS)
            if time.process_time() - used < _NAP_SECONDS / 10:
                return


class GpuClock(Clock):
    """Reads a large buffer before each call. That empties L2 with no dirty lines left to write
    back, and keeps the GPU busy until all the call's launches are queued."""

    def __init__(self, framework: GpuFramework) -> None:
        self._framework = framework
        self._buffer = framework.zeros(_SWEPT_FLOATS)
        self._start, self._end = framework.event(), framework.event()
        self._sweeps = 2

    def time_one_call(self, contender: Contender) -> float:
        while True:
            contender.restore()
            for _ in range(self._sweeps):
                self._buffer.sum()
            self._start.record()
            contender.call()
            self._end.record()
            has_waited_for_the_host = self._framework.has_passed(self._start)
            self._end.synchronize()
            # No lead is enough for a function that itself waits for the GPU.
            if not has_waited_for_the_host or self._sweeps >= _MAX_SWEEPS:
                return self._framework.seconds_between(self._start, self._end)
            self._sweeps *= 2


def _take_turn(clock: Clock, contender: Contender) -> float:
    """The first call warms caches and wakes threads. It counts only if it is too long to care."""
    with contender.running():
        first = clock.time_one_call(contender)
        if first > 10 * _TURN_SECONDS:
            return first
        times: list[float] = []
        deadline = time.perf_counter() + _TURN_SECONDS
        while not times or time.perf_counter() < deadline:
            times.append(clock.time_one_call(contender))
        return statistics.median(times)


def _summarize(turns: Sequence[float]) -> Timing:
    median = max(statistics.median(turns), 1e-9)
    spread = _MAD_TO_DEVIATION * statistics.median(abs(turn - median) for turn in turns)
    return Timing(median, spread / median)


def time_in_turns(
    clock: Clock, contenders: Sequence[Contender], announce: Callable[[str], None]
) -> list[Timing]:
    """Each contender must have been called once already."""
    turns: list[list[float]] = [[] for _ in contenders]
    deadline = time.monotonic() + _ENOUGH_SECONDS * len(contenders)
    gc.disable()
    try:
        for round_number in range(_ROUNDS[-1]):
            if round_number >= _ROUNDS[0] and time.monotonic() > deadline:
                break
            for step in range(len(contenders)):
                index = (round_number + step) % len(contenders)  # none always goes first
                announce(contenders[index].name)
                if len(contenders) > 1 or round_number == 0:
                    clock.settle()
                turns[index].append(_take_turn(clock, contenders[index]))
    finally:
        gc.enable()
    return [_summarize(each) for each in turns]
