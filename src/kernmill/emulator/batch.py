"""A batch of workgroups that are resident together. Waves at one instruction run as an array."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .errors import FaultLocation, RunError
from .instruction import Instruction
from .lines import find_line
from .memory import Array, Region
from .operands import EXEC
from .startup import LaunchState
from .waves import Waves

TIME_SLICE = 2000  # instructions; waves that wait for a lock must let its holder run
_EXEC = 3 << EXEC
_COUNTED = ("vmem", "flat", "lds", "smem")


class WorkgroupBatch:
    def __init__(self, launch: LaunchState, workgroups: Array, regions: Sequence[Region]) -> None:
        self._launch, self._workgroups = launch, workgroups
        self._prepared = launch.program.steps(launch.kernel)
        waves, self._scratch = launch.start(workgroups, regions)
        self._lds, self.live = waves.batch.lds, [waves]

    @property
    def steps(self) -> int:
        return max(waves.steps for waves in self.live)

    def state(self) -> Iterator[Any]:
        """The batch's whole state apart from the tensors, as buffers to hash."""
        yield from (self._lds.content, self._scratch)
        for waves in self.live:
            yield repr((waves.pc, waves.mode, waves.is_at_barrier)).encode()
            yield from (waves.scc, waves.scalars, waves.vectors)

    def _located(self, error: RunError, waves: Waves, pc: int, text: str) -> RunError:
        program, kernel, wave = self._launch.program, self._launch.kernel, error.wave
        number, grid = self._workgroups[waves.workgroup[wave]], self._launch.geometry.grid
        workgroup = tuple(map(int, np.unravel_index(number, grid, order="F")))
        lane = int(waves.active[wave].argmax()) if error.lane is None else error.lane
        line = find_line(program.code.content, kernel.name, offset := pc - kernel.address)
        error.place = FaultLocation(
            text, kernel.name, offset, line, workgroup, int(waves.number[wave]), lane
        )
        return error

    def locate_at_loop(self, error: RunError) -> RunError:
        waves = max(self.live, key=lambda each: each.steps)
        return self._located(error, waves, waves.loop, self._prepared[waves.loop][0].text)

    def _advance(self, waves: Waves) -> int:
        """Runs a time slice, or up to a barrier, the end or a divergence. Counts the
        instructions."""
        program, kernel, prepared = self._launch.program, self._launch.kernel, self._prepared
        pc, started, counters, hazards = waves.pc, waves.steps, waves.counters, waves.hazards
        instruction = Instruction("", "the entry", 0, "scalar")
        try:
            while not (waves.has_ended or waves.is_at_barrier or waves.diverged):
                if waves.pc not in prepared:
                    instruction, pc = program.decode(waves.pc), waves.pc
                    prepared[pc] = instruction, program.prepare(instruction, kernel)
                instruction, step = prepared[pc := waves.pc]
                if counters.pending_registers & (instruction.reads | instruction.writes):
                    counters.check(instruction)
                hazards.issue(instruction)
                waves.pc += instruction.size
                waves.steps += 1
                step(waves)
                if instruction.unit in _COUNTED:
                    counters.issue(instruction)
                if instruction.writes & _EXEC:
                    waves.read_exec()
                if waves.pc <= pc or not waves.loop:
                    waves.loop = pc
                    if waves.steps - started > TIME_SLICE:
                        break
        except RunError as error:
            raise self._located(error, waves, pc, instruction.text) from None
        return (waves.steps - started) * sum(map(len, (waves, *waves.diverged)))

    def _pass_barriers(self) -> None:
        """A barrier waits for the workgroup's waves that have not ended, but not for their
        memory."""
        is_ready: Array = np.ones(len(self._workgroups), bool)
        for waves in self.live:
            is_ready[waves.workgroup] &= waves.is_at_barrier
        passing = [waves for waves in self.live if is_ready[waves.workgroup].any()]
        if passing:
            self._lds.pass_barrier(is_ready)
        for waves in passing:
            if not (may_pass := is_ready[waves.workgroup]).all():
                self.live.append(waves.split_off(~may_pass))
            waves.is_at_barrier = False
            for access in waves.counters.lds_accesses():
                self._lds.keep(access, waves.workgroup, waves.number)

    def run_time_slice(self) -> int:
        instructions = 0
        for waves in self.live:  # grows as waves diverge
            while not (waves.has_ended or waves.is_at_barrier):
                instructions += self._advance(waves)
                if not waves.diverged:
                    break
                self.live += waves.diverged
                waves.diverged.clear()
        self.live = [waves for waves in self.live if not waves.has_ended]
        self._pass_barriers()
        return instructions
