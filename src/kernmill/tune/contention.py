"""Notices when other programs take the cores that a CPU variant is being timed on."""

import glob
import time

from ..store.files import read_or_none

_TOLERATED = 0.15  # of the time, for the system's own chores
_LEAST_SECONDS = 0.01  # about what one interruption takes


def _waits() -> dict[str, float]:
    """For each thread, the seconds that it was ready and had no core. Only Linux tells."""
    texts = {path: read_or_none(path) for path in glob.glob("/proc/self/task/*/schedstat")}
    return {path: int(text.split()[1]) / 1e9 for path, text in texts.items() if text}


class Contention:
    """Watches from when it is made."""

    def __init__(self) -> None:
        self._waits = _waits()
        self._clock, self._used = time.perf_counter(), time.process_time()

    def share(self) -> float:
        """Of the time since, for which a thread was kept from running; 0 if that is negligible.

        The longest wait counts, since a team is as slow as its slowest thread."""
        elapsed = time.perf_counter() - self._clock
        waits = [wait - self._waits.get(thread, 0) for thread, wait in _waits().items()]
        lost = max(waits) if waits else elapsed - (time.process_time() - self._used)
        return min(lost / elapsed, 1) if lost > max(_TOLERATED * elapsed, _LEAST_SECONDS) else 0
