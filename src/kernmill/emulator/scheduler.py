"""Runs a launch: batches of workgroups, in which all waves at one instruction go together."""

import math
from collections.abc import Sequence

import numpy as np

from .code_object import LANES, Kernel
from .errors import KernelFaultError, Place, RunError
from .instruction import Instruction
from .lines import find_line
from .memory import Array, Region
from .operands import EXEC
from .program import Program
from .startup import Geometry, Launch, check
from .waves import Waves

_WAVES_IN_A_BATCH = 128  # more would leave the processor's cache
_SCRATCH_OF_A_BATCH = 32 << 20
_TURN = 2000  # instructions; waves that wait for a lock must let its holder run
_STEPS, _STEPS_PER_BYTE = 100_000, 16
_EXEC = 3 << EXEC
_COUNTED = ("vmem", "flat", "lds", "smem")


class _Run:
    def __init__(self, program: Program, kernel: Kernel, geometry: Geometry, limit: int) -> None:
        self._program, self._kernel, self._geometry, self._limit = program, kernel, geometry, limit
        self._steps = program.steps(kernel)
        self.instructions = 0

    def _place(self, error: RunError, waves: Waves, first: int, pc: int, at: Instruction) -> Place:
        kernel, wave = self._kernel, error.wave
        workgroup = np.unravel_index(first + waves.workgroup[wave], self._geometry.grid, order="F")
        lane = int(waves.active[wave].argmax()) if error.lane is None else error.lane
        offset = pc - kernel.address
        line = find_line(self._program.code.elf, kernel.name, offset)
        numbers = tuple(map(int, workgroup)), int(waves.number[wave]), lane
        return Place(at.text, kernel.name, offset, line, *numbers)

    def _advance(self, waves: Waves, first: int) -> None:
        """For one turn, or up to a barrier, the end or a parting."""
        steps, counters, hazards = self._steps, waves.counters, waves.hazards
        pc, started = waves.pc, waves.steps
        instruction = Instruction("", "the entry", 0, "scalar")
        try:
            while not (waves.has_ended or waves.is_at_barrier or waves.parted):
                if (prepared := steps.get(waves.pc)) is None:
                    instruction, pc = self._program.decode(waves.pc), waves.pc
                    prepared = instruction, self._program.prepare(instruction, self._kernel)
                    steps[pc] = prepared
                (instruction, step), pc = prepared, waves.pc
                if counters.awaited & (instruction.reads | instruction.writes):
                    counters.check(instruction)
                hazards.issue(instruction)
                waves.pc += instruction.size
                waves.steps += 1
                step(waves)
                if instruction.unit in _COUNTED:
                    counters.issue(instruction)
                if instruction.writes & _EXEC:
                    waves.read_exec()
                if waves.pc <= pc and waves.steps > self._limit:
                    raise KernelFaultError(
                        f"is still in a loop after {self._limit:,} instructions, so it never ends"
                    )
                if waves.pc <= pc and waves.steps - started > _TURN:
                    break
        except RunError as error:
            error.place = self._place(error, waves, first, pc, instruction)
            raise
        self.instructions += (waves.steps - started) * len(waves)

    def finish(self, waves: Waves, first: int, workgroups: int) -> None:
        """A barrier waits for all waves of the workgroup that have not ended."""
        lds, live = waves.batch.lds, [waves]
        while live:
            for each in live:  # which grows meanwhile
                while not (each.has_ended or each.is_at_barrier):
                    self._advance(each, first)
                    live += each.parted
                    if not each.parted:
                        break
                    each.parted.clear()
            live = [each for each in live if not each.has_ended]
            is_ready: Array = np.ones(workgroups, bool)
            for each in live:
                is_ready[each.workgroup] &= each.is_at_barrier
            if not any(is_ready[each.workgroup].any() for each in live):
                continue
            lds.pass_barrier(is_ready)
            for each in live.copy():
                if (may_pass := is_ready[each.workgroup]).any():
                    live += [] if may_pass.all() else [each.split_off(~may_pass)]
                    each.is_at_barrier = False


def run(
    program: Program,
    name: str,
    geometry: Geometry,
    arguments: Sequence[bytes],
    regions: Sequence[Region],
    limit: int | None = None,
) -> int:
    """Runs a kernel on the host's own memory, of which it may touch `regions`.

    A wave counts as endless after `limit` instructions. Returns how many all the waves ran.
    Raises KernelFaultError, UnsupportedError or CodeObjectError.
    """
    kernel = program.code.kernel(name)
    check(kernel, geometry, arguments)
    limit = limit or _STEPS + _STEPS_PER_BYTE * sum(each.size for each in regions)
    launch, running = (
        Launch(program, kernel, geometry, arguments),
        _Run(program, kernel, geometry, limit),
    )
    room = _SCRATCH_OF_A_BATCH // (LANES * kernel.descriptor.scratch_bytes + 1)
    total, step = math.prod(geometry.grid), max(min(_WAVES_IN_A_BATCH, room) // geometry.waves, 1)
    with np.errstate(all="ignore"):
        for first in range(0, total, step):
            workgroups = np.arange(first, min(first + step, total))
            waves, scratch = launch.start(workgroups, regions)
            running.finish(waves, first, len(workgroups))
            del scratch
    return running.instructions
