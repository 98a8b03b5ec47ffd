"""Times calls on the CPU by the wall clock, including the overhead of the call."""

import collections
import functools
import glob
import itertools
import math
import operator
import statistics
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..util.files import read_or_none
from ..util.quantities import parse_size
from .timer import SAMPLE_SECONDS, Sampler, TimedCall, Timer

CACHE_LINE = 64

_PAGE = 4096
_MAX_COPIES = 64
_MAX_ROTATED_BYTES = 128 << 20
_MAX_CALLS = 4096  # in one sample
_COPIED_BYTES = 128 << 20
_TURN_SECONDS = 0.01
_NAP_SECONDS = 0.005
_MAX_NAPS = 60


def _last_level_cache_bytes() -> float:
    paths = glob.glob("/sys/devices/system/cpu/cpu0/cache/index*/size")
    sizes = [parse_size(text.decode()) for path in paths if (text := read_or_none(path))]
    return max(sizes, default=32 << 20)


def staggered_copy(source: NDArray[Any], alignment: int, rng: np.random.Generator) -> NDArray[Any]:
    """Copies to a random offset in a page. At equal offsets, tensors share the same cache sets."""
    memory = np.empty(source.nbytes + 2 * _PAGE, np.uint8)
    start = -memory.ctypes.data % _PAGE + int(rng.integers(_PAGE // alignment)) * alignment
    copy: NDArray[Any] = np.ndarray(source.shape, source.dtype, memory, start)
    copy[...] = source
    return copy


def _wait_for_idle_threads() -> None:
    """A library's threads spin for a while after its call, and would slow another library down."""
    for _ in range(_MAX_NAPS):
        used = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - used < _NAP_SECONDS / 10:
            return


def _take_turn(sampler: Sampler) -> float:
    """The first sample wakes the threads up. It counts only if it is too long for that to show."""
    _wait_for_idle_threads()
    if (first := sampler()) > 10 * _TURN_SECONDS:
        return first
    deadline = time.perf_counter() + _TURN_SECONDS
    samples = [sampler()]
    while time.perf_counter() < deadline:
        samples.append(sampler())
    return statistics.median(samples)


class CpuTimer(Timer):
    """Calls rotate among the copies of their arguments. With one copy, the caches stay warm."""

    def __init__(self) -> None:
        # Samplers may share their copies, so each one goes on where the one before it stopped.
        self._positions = itertools.count()

    def copies_needed(self, nbytes: int) -> int:
        rotated = min(2 * _last_level_cache_bytes(), _MAX_ROTATED_BYTES)
        return min(math.ceil(rotated / max(nbytes, 1)), _MAX_COPIES)

    def _time(
        self, calls: Sequence[TimedCall], results: collections.deque[object], count: int
    ) -> float:
        batch = [calls[next(self._positions) % len(calls)] for _ in range(count)]
        runs = map(operator.call, [call.run for call in batch])
        start = time.perf_counter()
        results.extend(runs)
        seconds = time.perf_counter() - start
        for call in batch:
            if call.restore:
                call.restore()
        return seconds / count

    def sampler(
        self, calls: Sequence[TimedCall], warm_up_seconds: float = 4 * SAMPLE_SECONDS
    ) -> Sampler:
        # The latest results are kept alive, so that outputs which a call allocates rotate too.
        timed = functools.partial(self._time, calls, collections.deque(maxlen=len(calls) - 1))
        if (fastest := timed(1)) > 20 * SAMPLE_SECONDS:
            return functools.partial(timed, 1)
        for _ in range(min(max(len(calls), 4), math.ceil(warm_up_seconds / fastest))):
            fastest = min(fastest, timed(1))
        # A sample may not use a copy twice if its updates must be restored in between.
        max_calls = len(calls) if calls[0].restore else _MAX_CALLS
        return functools.partial(timed, min(math.ceil(SAMPLE_SECONDS / fastest), max_calls))

    def isolated_sampler(self, calls: Sequence[TimedCall]) -> Sampler:
        _wait_for_idle_threads()
        # A library allocates its outputs, so a longer warm-up takes their first page faults.
        return functools.partial(_take_turn, self.sampler(calls, 20 * _TURN_SECONDS))

    def copy_rate(self) -> float:
        source, destination = np.ones((2, _COPIED_BYTES), np.uint8)
        copy = TimedCall(functools.partial(np.copyto, destination, source))
        seconds = min(self._time([copy], collections.deque(), 1) for _ in range(3))
        return 2 * _COPIED_BYTES / seconds / 1e9
