"""Leaves out a case with a very long size if the work grows faster than that size, as in a sort.

A config need not state its `flops`, so only the time of earlier cases can tell.
"""

import contextlib
import time
import weakref
from collections.abc import Callable

from .cases import Case
from .checks import WrongResultError
from .data_kinds import NORMAL
from .reference import Reference
from .solver import Solver

_MIN_LENGTH = 4096  # a shorter case shows only the fixed cost, and is never left out
_DECISIVE_LENGTH = 1 << 16
_MAX_SLOWDOWN = 1.8  # for each element
_SECONDS = 1.0  # of CPU time, which a case may take if its work is quadratic

# For each size, the longest case so far and its time. All variants share them, since only the
# first has to wait for the reference.
_longest: weakref.WeakKeyDictionary[Reference, dict[str, tuple[int, float]]]
_longest = weakref.WeakKeyDictionary()


class GrowthCheck:
    def __init__(self, reference: Reference, solver: Solver, run: Callable[[Case], None]) -> None:
        self._solver, self._run = solver, run
        self._times = _longest.setdefault(reference, {})
        self._cases: dict[str, Case] = {}  # this variant's longest for each size
        self._is_linear: dict[str, bool] = {}
        self.left_out: dict[str, int] = {}  # for each size, the least length that was too slow

    def _timed(self, case: Case) -> float:
        started = time.process_time()
        self._run(case)
        return max(time.process_time() - started, 1e-4)

    def _grows_linearly(self, name: str) -> bool:
        """Repeats the longest case at twice the length, up to where a square would dominate."""
        case, (length, seconds) = self._cases[name], self._times[name]
        for doublings in range(1, max((_DECISIVE_LENGTH // length).bit_length(), 1) + 1):
            values = self._solver.nearest_valid(
                case.values | {name: length << doublings}, 1, [name]
            )
            with contextlib.suppress(WrongResultError):  # the case that is waiting will report it
                limit = max(_MAX_SLOWDOWN * seconds * 2**doublings, _SECONDS / 5)
                if values and self._timed(case._replace(values=values)) > limit:
                    return False
        return True

    def _is_too_slow(self, name: str, wanted: int) -> bool:
        length, seconds = self._times[name]
        if wanted <= 3 * length or seconds * (wanted / length) ** 2 <= _SECONDS:
            return False
        if name not in self._is_linear:
            self._is_linear[name] = self._grows_linearly(name)
        return not self._is_linear[name]

    def run(self, case: Case) -> None:
        if case.is_probe:
            if slow := [n for n in self._cases if self._is_too_slow(n, case.values[n])]:
                length: int = case.values[slow[0]]
                self.left_out[slow[0]] = min(length, self.left_out.get(slow[0], length))
            else:
                self._run(case)
            return
        seconds = self._timed(case)
        for name in self._solver.signature.free_sizes if case.data == NORMAL else ():
            if (length := case.values[name]) >= _MIN_LENGTH:
                self._times[name] = max(self._times.get(name, (0, 0)), (length, seconds))
                if name not in self._cases or length > self._cases[name].values[name]:
                    self._cases[name] = case

    @property
    def note(self) -> str | None:
        sizes = ", ".join(f"{name}={length}" for name, length in self.left_out.items())
        return f"thresholds from {sizes} on would take too long to cross" if sizes else None
