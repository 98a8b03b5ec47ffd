"""Inserts the s_waitcnt and s_nop that a kernel's instructions need, each as late as possible.

It ignores branches, so a loop must end with the same accesses in flight as it began with.
"""

from collections.abc import Sequence

from .code import BARRIER, LDS, LOAD, MATRIX, NOTHING, SMEM, STORE, TRANSFER, VALU, AsmInstruction
from .mfma import Mfma
from .tiling import Tiling

_MAX_VMCNT, _MAX_LGKMCNT = 62, 14  # one more would wait for nothing
_MFMA_WAIT_STATES = 19  # before its result may be read; the longest on any GPU
_MAX_WAIT_STATES = 2  # every other hazard takes at most so many wait states
_LONGEST_NOP = 8


class _InOrderQueue:
    """Memory accesses in flight, which complete in order."""

    def __init__(self) -> None:
        self.results: list[int] = []
        self.pending = 0

    def issue(self, results: int) -> None:
        self.results.append(results)
        self.pending |= results

    def wait_for(self, registers: int, most: int) -> int:
        """Returns the count for s_waitcnt: how many later accesses may stay in flight."""
        later = (n for n, each in enumerate(reversed(self.results)) if each & registers)
        count = min(next(later, 0), most)
        self.results = self.results[len(self.results) - count :]
        self.pending = 0
        for each in self.results:
            self.pending |= each
        return count


class _Counters:
    def __init__(self, counts_stores: bool) -> None:
        self._in_vmcnt = (LOAD, STORE) if counts_stores else (LOAD,)
        self._memory, self._lds, self._arguments = _InOrderQueue(), _InOrderQueue(), 0

    def wait_before(self, instruction: AsmInstruction) -> str | None:
        memory, lds, unit, counts = self._memory, self._lds, instruction.unit, []
        touched = instruction.reads | instruction.writes
        if touched & memory.pending:
            counts.append(f"vmcnt({memory.wait_for(touched, _MAX_VMCNT)})")
        if touched & self._arguments or (unit == BARRIER and lds.results):
            self._arguments = lds.wait_for(0, 0)  # scalar loads answer in any order
            counts.append("lgkmcnt(0)")
        elif touched & lds.pending:
            counts.append(f"lgkmcnt({lds.wait_for(touched, _MAX_LGKMCNT)})")
        if unit in self._in_vmcnt:
            memory.issue(instruction.writes)
        elif unit == LDS:
            lds.issue(instruction.writes)
        elif unit == SMEM:
            self._arguments |= instruction.writes
        return f"    s_waitcnt {' '.join(counts)}" if counts else None


class _Hazards:
    """The hazards that need wait states in software, as far as this generator can cause them."""

    def __init__(self, tiling: Tiling, scalars: int) -> None:
        self._target, self._scalars = tiling.target, scalars
        is_small = isinstance(tiling.instruction, Mfma) and tiling.instruction.side == 4
        self._chains_stall = tiling.target == "gfx942" and is_small
        self._recent: list[tuple[int, AsmInstruction]] = []
        self._products, self._last_product = 0, 0
        self.clock = 0

    def _is_hazard(self, first: AsmInstruction, second: AsmInstruction) -> bool:
        passed = first.writes & second.reads
        if first.unit == VALU:
            is_scalar = passed & self._scalars and self._target == "gfx942"
            return bool(passed and (second.unit == MATRIX or (second.unit == VALU and is_scalar)))
        if first.unit == TRANSFER:
            return self._target == "gfx908" and second.unit in (LDS, LOAD, STORE, MATRIX)
        if first.unit == MATRIX:
            return bool(passed and self._chains_stall)
        # A wide store reads its data late, and any result might get those registers next.
        return first.unit == STORE and "dwordx4" in first.text and second.unit in (VALU, TRANSFER)

    def states_before(self, instruction: AsmInstruction) -> int:
        ready = self.clock
        for since, first in self._recent:
            if since + _MAX_WAIT_STATES > ready and self._is_hazard(first, instruction):
                ready = since + _MAX_WAIT_STATES
        if instruction.unit != MATRIX and instruction.reads & self._products:
            ready = max(ready, self._last_product + _MFMA_WAIT_STATES)
        states, self.clock = ready - self.clock, ready + 1
        self._recent = [*self._recent[1 - _MAX_WAIT_STATES :], (self.clock, instruction)]
        if instruction.unit == MATRIX:
            self._products, self._last_product = self._products | instruction.writes, self.clock
        return states


def with_waits(instructions: Sequence[AsmInstruction], tiling: Tiling, scalars: int) -> list[str]:
    """The lines of code. `scalars` is the mask of all scalar registers."""
    is_rdna = tiling.gpu.is_rdna
    counters, hazards, lines = _Counters(counts_stores=not is_rdna), _Hazards(tiling, scalars), []
    for instruction in instructions:
        if wait := counters.wait_before(instruction):
            lines.append(wait)
            hazards.clock += 1
        states = 0 if is_rdna or instruction.unit == NOTHING else hazards.states_before(instruction)
        while states > 0:
            lines.append(f"    s_nop {min(states, _LONGEST_NOP) - 1}")
            states -= _LONGEST_NOP
        if instruction.text:
            lines.append(instruction.text)
    return lines
