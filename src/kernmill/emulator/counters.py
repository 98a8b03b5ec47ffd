"""Which accesses are still on their way, as far as the s_waitcnt so far have made sure."""

import functools
import operator
from collections.abc import Iterator, Sequence

from .errors import KernelFaultError
from .instruction import Instruction
from .lds import LdsAccess
from .operands import first_of

# Vector memory answers in order, and so does the LDS. Scalar memory and flat accesses do not.
_QUEUES = {"vmem": ("vmem",), "lds": ("lds",), "smem": ("smem",), "flat": ("vmem", "lds")}
_COUNTER = {"vmem": "vmcnt", "lds": "lgkmcnt", "smem": "lgkmcnt"}
_MOST = {"vmem": 63, "lds": 15, "smem": 0}  # the highest count waits for nothing
_REMEMBERED_STORES = 64  # more than a counter holds


class WaitCounters:
    def __init__(self) -> None:
        self._queues: dict[str, list[tuple[Instruction, Sequence[LdsAccess]]]]
        self._queues = {kind: [] for kind in _COUNTER}
        self.awaited = 0  # registers
        self.accesses: list[LdsAccess] = []  # to the LDS, of the instruction at hand

    def copy(self) -> "WaitCounters":
        other = WaitCounters()
        other._queues = {kind: queue.copy() for kind, queue in self._queues.items()}
        other.awaited = self.awaited
        return other

    def issue(self, instruction: Instruction) -> None:
        for kind in _QUEUES[instruction.unit]:
            (queue := self._queues[kind]).append((instruction, self.accesses))
            if len(queue) > _REMEMBERED_STORES and not queue[0][0].writes:
                del queue[0]
        self.awaited |= instruction.writes
        self.accesses = []

    def lds_accesses(self) -> Iterator[LdsAccess]:
        return (access for _, accesses in self._queues["lds"] for access in accesses)

    def wait(self, vmcnt: int, lgkmcnt: int) -> None:
        for kind, queue in self._queues.items():
            if not (count := vmcnt if kind == "vmem" else lgkmcnt):
                queue.clear()
            elif count < _MOST[kind]:
                queue[:-count] = [each for each in queue[:-count] if each[0].unit == "flat"]
        loads = (each.writes for queue in self._queues.values() for each, _ in queue)
        self.awaited = functools.reduce(operator.or_, loads, 0)

    def check(self, instruction: Instruction) -> None:
        """A later load may aim at the same register, if it is sure to arrive later."""
        for kind, queue in self._queues.items():
            is_behind = instruction.unit == kind != "smem"
            touched = instruction.reads | instruction.writes * (not is_behind)
            for later, (load, _) in enumerate(reversed(queue)):
                if early := load.writes & touched:
                    verb = "reads" if early & instruction.reads else "overwrites"
                    count = min(later, max(_MOST[kind] - 1, 0)) * (load.unit != "flat")
                    raise KernelFaultError(
                        f"{verb} {first_of(early)} before `{load.text}` has delivered it; "
                        f"that takes s_waitcnt {_COUNTER[kind]}({count})"
                    )
