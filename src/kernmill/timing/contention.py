"""Notices when other programs take the cores that a CPU variant is timed on, and times it again."""

import contextlib
import os
import resource
import time
from collections.abc import Callable

from ..errors import ProjectError

IGNORE_LOAD = "KERNMILL_IGNORE_LOAD"

_THREADS = "/proc/self/task"
_TOLERATED = 0.15  # the share of a sample's time that the system may take for itself
_CLOCK_TICK = 0.01  # seconds; some systems count CPU time no finer
_TIME_LIMIT_SECONDS = 10
_MIN_ATTEMPTS = 5
_MAX_PAUSE_SECONDS = 0.2


class Contention(contextlib.ExitStack):
    """Watches the threads that the process has when this is made, so make it after a warm-up."""

    def __init__(self) -> None:
        super().__init__()
        # The files stay open, since OpenMP's threads would fall asleep during a slow read.
        self._statistics: list[int] = []
        for thread in os.listdir(_THREADS) if os.path.isdir(_THREADS) else ():
            with contextlib.suppress(OSError):
                self._statistics.append(os.open(f"{_THREADS}/{thread}/schedstat", os.O_RDONLY))
                self.callback(os.close, self._statistics[-1])

    def _waits(self) -> dict[int, float]:
        """For each thread, the seconds that it has waited for a core. Only Linux reports them."""
        waits = {}
        for descriptor in self._statistics:
            with contextlib.suppress(OSError):  # the thread has ended
                waits[descriptor] = int(os.pread(descriptor, 128, 0).split()[1]) / 1e9
        return waits

    def _watch(self, measure: Callable[[], float]) -> tuple[float, float]:
        """The measurement, and the share of its time for which a thread was kept from running.

        The longest wait counts, since a parallel region ends with its slowest thread."""
        preemptions = resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw
        before, used, start = self._waits(), time.process_time(), time.perf_counter()
        value = measure()
        elapsed, used = time.perf_counter() - start, time.process_time() - used
        lost = 0.0
        if before:
            lost = max(wait - before.get(thread, 0) for thread, wait in self._waits().items())
        elif resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw > preemptions:
            lost = elapsed - used - _CLOCK_TICK
        return value, min(lost / elapsed, 1)

    def once(self, measure: Callable[[], float]) -> float | None:
        """Measures once. Returns None if the measurement was disturbed."""
        value, share = self._watch(measure)
        return value if share <= _TOLERATED else None

    def undisturbed(self, measure: Callable[[], float], subject: str) -> float:
        """Repeats a measurement until it is undisturbed. Raises ProjectError if it never is."""
        start, attempt = time.monotonic(), 0
        while True:
            value, share = self._watch(measure)
            if share <= _TOLERATED:
                return value
            attempt, spent = attempt + 1, time.monotonic() - start
            if attempt >= _MIN_ATTEMPTS and spent > _TIME_LIMIT_SECONDS:
                raise ProjectError(
                    f"this machine is too busy to time {subject}: in {attempt} attempts over "
                    f"{spent:.0f} s it had to wait for a core, last for {share:.0%} of the time. "
                    "Those times were not recorded. Stop other programs, use no more threads than "
                    "cores (OMP_NUM_THREADS), and tune again; it goes on from here. To record "
                    f"disturbed times anyway, set {IGNORE_LOAD}=1"
                )
            if attempt >= _MIN_ATTEMPTS:  # the first repeats come at once, while caches are warm
                time.sleep(min(spent / 4, _MAX_PAUSE_SECONDS))
