"""Leaves out a case with a very long size if the work grows faster than that size, as in a sort.

A config need not state its `flops`, so the steps of a shorter case decide. Where those miss the
work, as for a kernel with no traced copy, only time can tell, and the verdict is then not final.
"""

import contextlib
import time
from typing import TYPE_CHECKING

from ..backends.emulation import GpuEmulator
from ..errors import BuildError
from .cases import Case
from .data_kinds import NORMAL

if TYPE_CHECKING:
    from .verifier import Verifier

_MIN_LENGTH = 4096  # a shorter case shows only the fixed cost
_ALWAYS_RUN = 3  # a probe may be this many times as long as any other case
_MAX_STEPS = 1 << 30  # of a probe whose work is quadratic
_MAX_COUNTED_STEPS = 1 << 27
_QUADRATIC_GROWTH = 1.3  # of the steps for each element, at twice the length
# An interpreter's loads and stores in all far probes together, and with `cases=full`.
_MAX_INTERPRETED, _MAX_INTERPRETED_IF_FULL = 1 << 14, 1 << 17
_MAX_SECONDS = 5.0  # of CPU time
_NOISE_SECONDS = 0.1
_QUADRATIC_SLOWDOWN = 1.8  # for each element, at four times the length


class GrowthCheck:
    def __init__(self, verifier: "Verifier") -> None:
        self._verifier = verifier
        self._bases: dict[str, Case] = {}  # for each size, the first case in which it is long
        self._longest: dict[str, int] = {}
        self._quadratic_steps: dict[str, int] = {}  # those of the base, or 0 if they are linear
        self._times: dict[tuple[str, int], float] = {}
        self._interpreted: dict[tuple[str, int], int] = {}
        is_full = verifier.settings.memory
        self._interpreted_left: float = _MAX_INTERPRETED_IF_FULL if is_full else _MAX_INTERPRETED
        self._left_out: dict[str, int] = {}  # for each size, the least length
        self.has_used_time = False  # whether it left out a case by time, and not by steps

    def _lengthened(self, name: str, factor: int) -> Case | None:
        base = self._bases[name]
        goal = base.values | {name: factor * base.values[name]}
        values = self._verifier.solver.nearest_valid(goal, 1, [name])
        return base._replace(values=values, runs_once=True) if values else None

    def _steps_if_quadratic(self, name: str) -> int:
        count_steps, base = self._verifier.count_steps, self._bases[name]
        square = min(4 * base.values[name] ** 2, _MAX_COUNTED_STEPS)
        if (steps := count_steps(base, square)) >= square:
            return steps
        limit, longer = int(2 * _QUADRATIC_GROWTH * steps) + 1, self._lengthened(name, 2)
        return steps if longer and count_steps(longer, limit) >= limit else 0

    def _has_too_many_steps(self, name: str, ratio: float) -> bool:
        if name not in self._quadratic_steps:
            self._quadratic_steps[name] = self._steps_if_quadratic(name)
        return self._quadratic_steps[name] * ratio**2 > _MAX_STEPS

    def _interpreted_so_far(self) -> int | None:
        device = self._verifier.device
        return device.steps if isinstance(device, GpuEmulator) else None

    def _interpreted_steps(self, name: str, factor: int) -> int:
        if (name, factor) not in self._interpreted:
            before = self._interpreted_so_far() or 0
            if case := self._lengthened(name, factor):
                with contextlib.suppress(BuildError):  # the probe that is waiting will report it
                    self._verifier.run_unchecked(case)
            self._interpreted[name, factor] = (self._interpreted_so_far() or 0) - before
        return self._interpreted[name, factor]

    def _steps_to_interpret(self, name: str, ratio: float) -> float:
        """The allowance for thresholds counts programs, and misses a loop inside each of them."""
        if self._interpreted_so_far() is None:
            return 0
        steps = self._interpreted_steps(name, 1)
        matters = steps * ratio <= self._interpreted_left < steps * ratio**2
        is_quadratic = matters and self._interpreted_steps(name, 2) > 2 * _QUADRATIC_GROWTH * steps
        return steps * ratio ** (2 if is_quadratic else 1)

    def _time(self, case: Case) -> float:
        started = time.process_time()
        with contextlib.suppress(BuildError):  # the probe that is waiting will report it
            self._verifier.run_reference(case)
            if self._interpreted_so_far() is None:  # else its steps limit the kernel
                self._verifier.run_unchecked(case)
        return time.process_time() - started

    def _seconds(self, name: str, factor: int) -> float:
        if (name, factor) not in self._times:
            case = self._lengthened(name, factor)
            seconds = self._time(case) if case else 0
            if case and seconds > _NOISE_SECONDS:  # a shared GPU may have made it wait
                seconds = min(seconds, self._time(case))
            self._times[name, factor] = seconds
        return self._times[name, factor]

    def _takes_too_long(self, name: str, ratio: float) -> bool:
        """Lengthens the base until its time either grows too fast, or shows that none could."""
        factor, seconds, is_quadratic = 1, self._seconds(name, 1), False
        while seconds * (ratio / factor) ** 2 > _MAX_SECONDS:
            if is_quadratic or 4 * factor >= ratio:
                return is_quadratic
            before, factor = seconds, 4 * factor
            seconds = self._seconds(name, factor)
            is_quadratic = seconds > max(4 * _QUADRATIC_SLOWDOWN * before, _NOISE_SECONDS)
        return False

    def _is_too_long(self, name: str, length: int) -> bool:
        if length <= _ALWAYS_RUN * self._longest[name]:
            return False
        ratio = length / self._bases[name].values[name]
        if self._has_too_many_steps(name, ratio):
            return True
        if (steps := self._steps_to_interpret(name, ratio)) > self._interpreted_left:
            return True
        self._interpreted_left -= steps
        takes_too_long = self._takes_too_long(name, ratio)
        self.has_used_time |= takes_too_long
        return takes_too_long

    def admits(self, case: Case) -> bool:
        """Call it with every case in order. It refuses only a probe that would take too long."""
        for name in self._bases if case.is_probe else ():
            length: int = case.values[name]
            if self._is_too_long(name, length):
                self._left_out[name] = min(length, self._left_out.get(name, length))
                return False
        if case.data == NORMAL and not case.is_probe:
            for name in self._verifier.solver.signature.free_sizes:
                if (length := case.values[name]) >= _MIN_LENGTH:
                    self._bases.setdefault(name, case)
                    self._longest[name] = max(length, self._longest.get(name, 0))
        return True

    @property
    def note(self) -> str | None:
        sizes = ", ".join(f"{name}={length}" for name, length in self._left_out.items())
        return f"thresholds from {sizes} on would take too long to cross" if sizes else None
