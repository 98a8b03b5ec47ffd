"""Times calls on an NVIDIA or AMD GPU between two events on the default stream.

Before each measurement the GPU fills a large buffer. That evicts the L2 cache, and keeps the GPU
busy until the host has queued all launches, so the host's overhead is not measured.
"""

import contextlib
import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from kernmill_runtime.cuda import Gpu
from kernmill_runtime.hip import AmdGpu

from .timer import SAMPLE_SECONDS, Sampler, TimedCall, Timer

_PAGE = 4096
_FILLED_CACHES = 5
_AMD_CACHE_BYTES = 64 << 20  # assumed, since the runtime does not ask HIP for it
_HEAD_START = 2  # the fills last this many times as long as the host takes to queue the calls
_MAX_FILLS = 512  # about 45 ms on an H100; a driver queues about 1,000 launches without blocking
_MAX_CALLS = 5  # in one sample
_COPIED_BYTES = 512 << 20
_SHORTEST_SECONDS = 1e-6  # events resolve no less


class _Measurement(NamedTuple):
    seconds: float  # between the events
    host_seconds: float  # that it took to queue everything


class GpuTimer(Timer):
    """Open one with `open_gpu_timer`."""

    def __init__(self, gpu: Gpu | AmdGpu, resources: contextlib.ExitStack) -> None:
        self._resources = resources
        self._driver = driver = resources.enter_context(gpu.current())
        self._events = [driver.get("cuEventCreate", 0) for _ in range(2)]
        for event in self._events:
            resources.callback(driver.functions["cuEventDestroy_v2"], event)
        cache_bytes = gpu.cache_bytes if isinstance(gpu, Gpu) else _AMD_CACHE_BYTES
        size = _FILLED_CACHES * cache_bytes
        self._fill = functools.partial(gpu.zero, self.allocate(size), size, 0)
        self._fills = 1  # shared by all samplers, so that they find the GPU in the same state
        self._fill_seconds = min(self._measure([self._fill]).seconds for _ in range(2))

    def allocate(self, size: int) -> int:
        """Returns the address of page-aligned memory, which lasts until the timer is closed."""
        start = int(self._driver.get("cuMemAlloc_v2", size + _PAGE))
        self._resources.callback(self._driver.functions["cuMemFree_v2"], start)
        return start + -start % _PAGE

    def _measure(
        self, runs: Sequence[Callable[[], object]], lead_in: Callable[[], object] | None = None
    ) -> _Measurement:
        driver, (start, stop) = self._driver, self._events
        began = time.perf_counter()
        for _ in range(self._fills):
            self._fill()
        if lead_in:
            lead_in()
        driver.call("cuEventRecord", start, None)
        for run in runs:
            run()
        driver.call("cuEventRecord", stop, None)
        host_seconds = time.perf_counter() - began
        driver.call("cuEventSynchronize", stop)
        seconds = float(driver.get("cuEventElapsedTime", start, stop)) / 1e3
        return _Measurement(max(seconds, _SHORTEST_SECONDS), host_seconds)

    def _warm_up(self, measure: Callable[[], _Measurement]) -> float:
        """Finds how many fills outlast the host's work. Returns the shortest time that it saw."""
        fills, self._fills = self._fills, 1  # or a call that waits for the GPU would count them all
        trials = [measure() for _ in range(3)]
        host_seconds = min(trial.host_seconds for trial in trials)
        needed = math.ceil(_HEAD_START * host_seconds / self._fill_seconds)
        self._fills = max(fills, min(needed, _MAX_FILLS))
        return min(trial.seconds for trial in trials)

    def copies_needed(self, nbytes: int) -> int:
        return 1

    def sampler(self, calls: Sequence[TimedCall]) -> Sampler:
        """Times each call alone. A sample is the median of a few."""
        (call,) = calls

        def measure() -> _Measurement:
            if call.restore:
                call.restore()
            return self._measure([call.run])

        count = min(math.ceil(SAMPLE_SECONDS / self._warm_up(measure)), _MAX_CALLS)
        return lambda: statistics.median(measure().seconds for _ in range(count))

    def back_to_back_sampler(self, runs: Sequence[Callable[[], object]], count: int) -> Sampler:
        """Times `count` calls in a row, as in a model. A sample is their mean.

        A call can then overlap the one before it, so the first comes after one that is not timed.
        Nothing evicts L2 between them: the calls rotate among `runs`, each with its own tensors.
        """
        batch = list(itertools.islice(itertools.cycle(runs), count))
        measure = functools.partial(self._measure, batch, runs[-1])
        self._warm_up(measure)
        return lambda: measure().seconds / count

    def copy_rate(self) -> float:
        arguments = self.allocate(_COPIED_BYTES), self.allocate(_COPIED_BYTES), _COPIED_BYTES, None
        copy = functools.partial(self._driver.call, "cuMemcpyDtoDAsync_v2", *arguments)
        return 2 * _COPIED_BYTES / min(self._measure([copy]).seconds for _ in range(5)) / 1e9


@contextlib.contextmanager
def open_gpu_timer(gpu: Gpu | AmdGpu) -> Iterator[GpuTimer]:
    """Makes the GPU current until the timer is closed."""
    with contextlib.ExitStack() as resources:
        yield GpuTimer(gpu, resources)
