"""Waves that have taken the same path, and therefore run each instruction together."""

import copy
from typing import Any, NamedTuple

import numpy as np

from .code_object import LANES, CodeObject, KernelCode
from .counters import WaitCounters
from .hazards import Hazards
from .lds import Lds
from .memory import Array, Memory
from .operands import A0, EXEC, SCALAR_ROWS, V0

# What a register or the LDS holds before its first write. It is a NaN in each float type.
POISON = 0xFFFFFFFF
CLAMPS_NAN, IS_IEEE, CLAMPS_OVERFLOW = 8, 9, 23  # bits of the MODE register
LANE = np.arange(LANES, dtype=np.uint32)


def unpack_mask(words: Array) -> Array:
    """Turns one or two 32-bit words for each wave into a bool for each lane."""
    return np.unpackbits(words.copy().view(np.uint8), axis=1, bitorder="little").view(bool)


def pack_mask(lanes: Array) -> Array:
    return np.packbits(lanes, axis=1, bitorder="little").view(f"<u{lanes.shape[1] // 8}")


class BatchState(NamedTuple):
    """What the workgroups of one batch share."""

    code: CodeObject
    kernel: KernelCode
    memory: Memory
    lds: Lds
    image_address: int


class Waves:
    """Each array has an axis for the waves, and then one for the lanes, or of length 1."""

    def __init__(self, batch: BatchState, workgroup: Array, number: Array) -> None:
        count, registers = len(number), batch.kernel.registers
        self.batch, self.lanes = batch, batch.kernel.descriptor.lanes
        self.lane = LANE[: self.lanes]  # each lane's number
        self.workgroup, self.number = workgroup, number  # within the batch; within the workgroup
        self.scalars = np.full((SCALAR_ROWS, count, 1), POISON, np.uint32)
        self.vectors = np.full((registers.rows, count, self.lanes), POISON, np.uint32)
        self.scc = np.zeros((count, 1), np.uint32)
        self.scratch = np.zeros((count, 1), np.uint64)  # each wave's scratch address
        self.active: Array = np.zeros((count, self.lanes), bool)
        self.is_full = False
        self.mode = 0
        self.pc = self.steps = 0
        self.loop = 0  # the last branch that went back
        self.has_ended = self.is_at_barrier = False
        self.diverged: list[Waves] = []  # those that took another branch, for the scheduler
        self.counters, self.hazards = WaitCounters(), Hazards()
        self._accumulation = A0 - registers.first_accumulation

    def __len__(self) -> int:
        return len(self.number)

    def rows(self, code: int, count: int) -> Array:
        """Consecutive registers, as a view."""
        if code < V0:
            return self.scalars[code : code + count]
        first = code - (V0 if code < A0 else self._accumulation)
        return self.vectors[first : first + count]

    def read_exec(self) -> None:
        self.active = unpack_mask(self.scalars[EXEC : EXEC + self.lanes // 32, :, 0].T)
        self.is_full = bool(self.active.all())

    def keep(self, chosen: Array) -> None:
        self.workgroup, self.number = self.workgroup[chosen], self.number[chosen]
        self.scalars = self.scalars.compress(chosen, axis=1)
        self.vectors = self.vectors.compress(chosen, axis=1)
        self.scc, self.scratch = self.scc[chosen], self.scratch[chosen]
        self.read_exec()

    def split_off(self, chosen: Array) -> "Waves":
        other = copy.copy(self)
        other.counters, other.hazards = self.counters.copy(), self.hazards.copy()
        other.diverged = []
        other.keep(chosen)
        self.keep(~chosen)
        return other

    def jump(self, targets: Any) -> None:
        """Jumps to each wave's target offset. Waves with another target are split off."""
        while not (is_first := targets == targets[0]).all():
            self.diverged.append(self.split_off(is_first))
            self.diverged[-1].pc, targets = int(targets[0]), targets[~is_first]
        self.pc = int(targets[0])
