"""Puts in the s_waitcnt and s_nop that a kernel's instructions need, each as late as can be.

It reads straight through, so a loop has to leave in flight just what was in flight at its start.
"""

from collections.abc import Sequence

from .code import BARRIER, LDS, LOAD, MATRIX, NOTHING, SMEM, STORE, TRANSFER, VALU, AsmInstruction
from .mfma import Mfma

_MOST_VMCNT, _MOST_LGKMCNT = 62, 14  # one more would wait for nothing
_AFTER_AN_MFMA = 19  # until anything else may read its result, for the longest on any GPU
_NEAR = 2  # every other hazard takes at most so many wait states
_LONGEST_NOP = 8


class _Queue:
    """Accesses that answer in order."""

    def __init__(self) -> None:
        self.results: list[int] = []
        self.awaited = 0

    def issue(self, results: int) -> None:
        self.results.append(results)
        self.awaited |= results

    def wait_for(self, registers: int, most: int) -> int:
        """Returns how many may still be on their way."""
        later = (n for n, each in enumerate(reversed(self.results)) if each & registers)
        count = min(next(later, 0), most)
        self.results = self.results[len(self.results) - count :]
        self.awaited = 0
        for each in self.results:
            self.awaited |= each
        return count


class _Counters:
    def __init__(self) -> None:
        self._memory, self._lds, self._arguments = _Queue(), _Queue(), 0

    def wait_before(self, instruction: AsmInstruction) -> str | None:
        memory, lds, unit, counts = self._memory, self._lds, instruction.unit, []
        touched = instruction.reads | instruction.writes
        if touched & memory.awaited:
            counts.append(f"vmcnt({memory.wait_for(touched, _MOST_VMCNT)})")
        if touched & self._arguments or (unit == BARRIER and lds.results):
            self._arguments = lds.wait_for(0, 0)  # scalar loads answer in any order
            counts.append("lgkmcnt(0)")
        elif touched & lds.awaited:
            counts.append(f"lgkmcnt({lds.wait_for(touched, _MOST_LGKMCNT)})")
        if unit in (LOAD, STORE):
            memory.issue(instruction.writes)
        elif unit == LDS:
            lds.issue(instruction.writes)
        elif unit == SMEM:
            self._arguments |= instruction.writes
        return f"    s_waitcnt {' '.join(counts)}" if counts else None


class _Hazards:
    """The dependencies that the hardware does not see, among those that this generator makes."""

    def __init__(self, target: str, mfma: Mfma, scalars: int) -> None:
        self._target, self._scalars = target, scalars
        self._chains_stall = target == "gfx942" and mfma.side == 4
        self._recent: list[tuple[int, AsmInstruction]] = []
        self._products, self._last_product = 0, 0
        self.clock = 0

    def _is_hazard(self, first: AsmInstruction, then: AsmInstruction) -> bool:
        passed = first.writes & then.reads
        if first.unit == VALU:
            is_scalar = passed & self._scalars and self._target == "gfx942"
            return bool(passed and (then.unit == MATRIX or (then.unit == VALU and is_scalar)))
        if first.unit == TRANSFER:
            return self._target == "gfx908" and then.unit in (LDS, LOAD, STORE, MATRIX)
        if first.unit == MATRIX:
            return bool(passed and self._chains_stall)
        # A wide store reads its data late, and any result might get those registers next.
        return first.unit == STORE and "dwordx4" in first.text and then.unit in (VALU, TRANSFER)

    def states_before(self, instruction: AsmInstruction) -> int:
        ready = self.clock
        for since, first in self._recent:
            if since + _NEAR > ready and self._is_hazard(first, instruction):
                ready = since + _NEAR
        if instruction.unit != MATRIX and instruction.reads & self._products:
            ready = max(ready, self._last_product + _AFTER_AN_MFMA)
        states, self.clock = ready - self.clock, ready + 1
        self._recent = [*self._recent[1 - _NEAR :], (self.clock, instruction)]
        if instruction.unit == MATRIX:
            self._products, self._last_product = self._products | instruction.writes, self.clock
        return states


def with_waits(
    instructions: Sequence[AsmInstruction], target: str, mfma: Mfma, scalars: int
) -> list[str]:
    """The lines of code. `scalars` is the mask of all scalar registers."""
    counters, hazards, lines = _Counters(), _Hazards(target, mfma, scalars), []
    for instruction in instructions:
        if wait := counters.wait_before(instruction):
            lines.append(wait)
            hazards.clock += 1
        states = 0 if instruction.unit == NOTHING else hazards.states_before(instruction)
        while states > 0:
            lines.append(f"    s_nop {min(states, _LONGEST_NOP) - 1}")
            states -= _LONGEST_NOP
        if instruction.text:
            lines.append(instruction.text)
    return lines
