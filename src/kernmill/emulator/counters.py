"""Models vmcnt and lgkmcnt, to find registers that are used before their s_waitcnt.

GFX10 counts stores, and atomics that return nothing, in vscnt instead of vmcnt. They deliver no
register and are visible at once here, so that counter needs no queue.
"""

import functools
import operator
from collections.abc import Iterator, Sequence

from .errors import KernelFaultError
from .instruction import Instruction
from .lds import LdsAccess
from .operands import first_register

# Vector memory and the LDS return results in order. Scalar memory does not, nor do flat accesses
# before GFX10.
_QUEUES = {"vmem": ("vmem",), "lds": ("lds",), "smem": ("smem",), "flat": ("vmem", "lds")}
_COUNTER = {"vmem": "vmcnt", "lds": "lgkmcnt", "smem": "lgkmcnt"}
MAX_COUNT = 63  # it waits for nothing
_MAX_GFX9_LGKMCNT = 15
_MAX_TRACKED_STORES = 64  # more than a counter holds


def _is_unordered(load: Instruction) -> bool:
    return load.unit == "smem" or (load.unit == "flat" and not load.is_gfx10)


class WaitCounters:
    def __init__(self) -> None:
        self._queues: dict[str, list[tuple[Instruction, Sequence[LdsAccess]]]]
        self._queues = {kind: [] for kind in _COUNTER}
        self.pending_registers = 0  # a bit for each that a load has yet to write
        self.accesses: list[LdsAccess] = []  # the current instruction's LDS accesses

    def copy(self) -> "WaitCounters":
        other = WaitCounters()
        other._queues = {kind: queue.copy() for kind, queue in self._queues.items()}
        other.pending_registers = self.pending_registers
        return other

    def issue(self, instruction: Instruction) -> None:
        for kind in _QUEUES[instruction.unit]:
            if instruction.is_gfx10 and kind == "vmem" and not instruction.results:
                continue
            (queue := self._queues[kind]).append((instruction, self.accesses))
            if len(queue) > _MAX_TRACKED_STORES and not queue[0][0].writes:
                del queue[0]
        self.pending_registers |= instruction.writes
        self.accesses = []

    def lds_accesses(self) -> Iterator[LdsAccess]:
        return (access for _, accesses in self._queues["lds"] for access in accesses)

    def wait(self, vmcnt: int, lgkmcnt: int) -> None:
        for kind, queue in self._queues.items():
            if not (count := vmcnt if kind == "vmem" else lgkmcnt):
                queue.clear()
            elif count < MAX_COUNT and kind != "smem":
                queue[:-count] = [each for each in queue[:-count] if _is_unordered(each[0])]
        loads = (each.writes for queue in self._queues.values() for each, _ in queue)
        self.pending_registers = functools.reduce(operator.or_, loads, 0)

    def check(self, instruction: Instruction) -> None:
        """Raises if it reads a pending register, or writes one other than by a later load."""
        for kind, queue in self._queues.items():
            is_ordered_after = instruction.unit == kind != "smem"
            touched = instruction.reads | (0 if is_ordered_after else instruction.writes)
            for later, (load, _) in enumerate(reversed(queue)):
                if early := load.writes & touched:
                    verb = "reads" if early & instruction.reads else "overwrites"
                    most = MAX_COUNT if kind == "vmem" or load.is_gfx10 else _MAX_GFX9_LGKMCNT
                    count = 0 if _is_unordered(load) else min(later, most - 1)
                    raise KernelFaultError(
                        f"{verb} {first_register(early)} before `{load.text}` has delivered it; "
                        f"that takes s_waitcnt {_COUNTER[kind]}({count})"
                    )
