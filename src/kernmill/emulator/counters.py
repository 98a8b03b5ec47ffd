"""Which loads are still on their way, as far as the s_waitcnt so far have made sure."""

import functools
import operator

from .errors import KernelFaultError
from .instruction import Instruction
from .operands import first_of

# Vector memory answers in order, and so does the LDS. Scalar memory does not.
_QUEUES = {"vmem": ("vmem",), "lds": ("lds",), "smem": ("smem",), "flat": ("vmem", "lds")}
_COUNTER = {"vmem": "vmcnt", "lds": "lgkmcnt", "smem": "lgkmcnt"}
_MOST = {"vmem": 63, "lds": 15, "smem": 0}  # the highest count waits for nothing


class Counters:
    def __init__(self) -> None:
        self._queues: dict[str, list[Instruction]] = {kind: [] for kind in _COUNTER}
        self.awaited = 0  # registers

    def copy(self) -> "Counters":
        other = Counters()
        other._queues = {kind: queue.copy() for kind, queue in self._queues.items()}
        other.awaited = self.awaited
        return other

    def issue(self, instruction: Instruction) -> None:
        for kind in _QUEUES[instruction.unit]:
            if instruction.writes or self._queues[kind]:  # else nothing waits behind it
                self._queues[kind].append(instruction)
        self.awaited |= instruction.writes

    def wait(self, vmcnt: int, lgkmcnt: int) -> None:
        for kind, queue in self._queues.items():
            if not (count := vmcnt if kind == "vmem" else lgkmcnt):
                queue.clear()
            elif count < _MOST[kind]:
                del queue[:-count]
        loads = (each.writes for queue in self._queues.values() for each in queue)
        self.awaited = functools.reduce(operator.or_, loads, 0)

    def check(self, instruction: Instruction) -> None:
        """A later load may aim at the same register, if it is sure to arrive later."""
        for kind, queue in self._queues.items():
            is_behind = instruction.unit == kind != "smem"
            touched = instruction.reads | instruction.writes * (not is_behind)
            for later, load in enumerate(reversed(queue)):
                if early := load.writes & touched:
                    verb = "reads" if early & instruction.reads else "overwrites"
                    count = min(later, max(_MOST[kind] - 1, 0))
                    raise KernelFaultError(
                        f"{verb} {first_of(early)} before `{load.text}` has delivered it; "
                        f"that takes s_waitcnt {_COUNTER[kind]}({count})"
                    )
