"""Runs a launch in batches of workgroups. More become resident if one waits for a later one."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .errors import FaultLocation, KernelFaultError, RunError, UnsupportedError
from .instruction import Instruction
from .lds_cycles import LdsCycles
from .lines import find_line
from .memory import Array, Region, content_of
from .operands import EXEC
from .program import Program
from .startup import Geometry, LaunchState
from .waves import Waves

_TIME_SLICE = 2000  # instructions; waves that wait for a lock must let its holder run
_EXEC = 3 << EXEC
_COUNTED = ("vmem", "flat", "lds", "smem")
_LANES_PER_BATCH = 8192  # more would not fit the CPU's cache
_SCRATCH_PER_BATCH = 32 << 20
_MAX_RESIDENT_BATCHES = 32
LIMIT = 1_000_000


class _Batch:
    """Workgroups that are resident together. Waves at one instruction run as an array."""

    def __init__(
        self,
        launch: LaunchState,
        workgroups: Array,
        regions: Sequence[Region],
        cycles: LdsCycles | None,
    ) -> None:
        self._launch, self._workgroups = launch, workgroups
        self._prepared = launch.program.steps[launch.kernel.name]
        waves, self._scratch = launch.start(workgroups, regions)
        self._lds, self.live = waves.batch.lds, [waves]
        self._lds.count_cycles = cycles.count if cycles else None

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
        """Runs to a barrier, a divergence or the slice's end. Returns the instruction count."""
        program, kernel, prepared = self._launch.program, self._launch.kernel, self._prepared
        pc, started, counters, hazards = waves.pc, waves.steps, waves.counters, waves.hazards
        instruction = Instruction("", "the entry", 0, "scalar")
        try:
            while not (waves.has_ended or waves.is_at_barrier or waves.diverged):
                if waves.pc not in prepared:
                    instruction, pc = program.decode(waves.pc, kernel), waves.pc
                    prepared[pc] = instruction, program.prepare(instruction, kernel)
                instruction, step = prepared[pc := waves.pc]
                if counters.pending_registers & (instruction.reads | instruction.writes):
                    counters.check(instruction)
                hazards.issue(instruction, program.waived_hazards)
                waves.pc += instruction.size
                waves.steps += 1
                step(waves)
                if instruction.unit in _COUNTED:
                    counters.issue(instruction)
                if instruction.writes & _EXEC:
                    waves.read_exec()
                if waves.pc <= pc or not waves.loop:
                    waves.loop = pc
                    if waves.steps - started > _TIME_SLICE:
                        break
        except RunError as error:
            raise self._located(error, waves, pc, instruction.text) from None
        return (waves.steps - started) * sum(map(len, (waves, *waves.diverged)))

    def _pass_barriers(self) -> None:
        """A barrier waits for a workgroup's live waves, but not for their memory accesses."""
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


class _Scheduler:
    def __init__(
        self, launch: LaunchState, regions: Sequence[Region], limit: int, cycles: LdsCycles | None
    ) -> None:
        self._cycles = cycles
        self._launch, self._regions, self._limit = launch, regions, limit
        geometry, kernel = launch.geometry, launch.kernel
        room = _SCRATCH_PER_BATCH // max(kernel.descriptor.scratch_bytes, 1)
        step = max(min(_LANES_PER_BATCH, room) // (launch.waves * kernel.descriptor.lanes), 1)
        total = math.prod(geometry.grid)
        self._waiting = (np.arange(n, min(n + step, total)) for n in range(0, total, step))
        self._next = next(self._waiting, None)
        self._batches: list[_Batch] = []
        self._states: set[bytes] = set()  # since the last batch came or went

    def _start_batches(self, count: int) -> None:
        self._states.clear()
        while self._next is not None and (count := count - 1) >= 0:
            self._batches.append(_Batch(self._launch, self._next, self._regions, self._cycles))
            self._next = next(self._waiting, None)

    def _state_has_repeated(self) -> bool:
        """The emulator is deterministic, so a state that repeats means an endless loop."""
        state = hashlib.sha1(usedforsecurity=False)
        for region in self._regions:
            state.update(content_of(region) if region.is_writable else b"")
        for batch in self._batches:
            for part in batch.state():
                state.update(part)
        is_known = state.digest() in self._states
        self._states.add(state.digest())
        return is_known

    def _check_progress(self) -> None:
        longest = max(self._batches, key=lambda batch: batch.steps)
        is_stuck = self._state_has_repeated()
        if is_stuck and self._next is not None and len(self._batches) < _MAX_RESIDENT_BATCHES:
            self._start_batches(min(len(self._batches), _MAX_RESIDENT_BATCHES - len(self._batches)))
        elif (is_stuck or longest.steps > self._limit) and self._next is not None:
            cause = "is in a loop that may wait for a workgroup which the emulator has not started"
            raise longest.locate_at_loop(UnsupportedError(cause))
        elif is_stuck:
            raise longest.locate_at_loop(KernelFaultError("is in a loop that never ends"))
        elif longest.steps > self._limit:
            cause = f"is still in a loop after {self._limit:,} instructions, and may never end"
            raise longest.locate_at_loop(KernelFaultError(cause))

    def finish(self) -> int:
        instructions, checked = 0, 0
        while self._batches or self._next is not None:
            if not self._batches:
                self._start_batches(1)
                checked = 0
            instructions += sum(batch.run_time_slice() for batch in self._batches)
            self._batches = [batch for batch in self._batches if batch.live]
            if (steps := sum(batch.steps for batch in self._batches)) < checked:
                checked = steps
            elif steps >= checked + _TIME_SLICE * len(self._batches) > 0:
                self._check_progress()
                checked = steps
        return instructions


def run(
    program: Program,
    name: str,
    geometry: Geometry,
    arguments: Sequence[bytes],
    regions: Sequence[Region],
    limit: int = LIMIT,
    cycles: LdsCycles | None = None,
) -> int:
    """Runs a kernel on the host's own memory, of which it may touch `regions`.

    A wave may run `limit` instructions. Returns how many all the waves ran.
    The cycles of its LDS accesses are added to `cycles`.
    Raises KernelFaultError, UnsupportedError or CodeObjectError.
    """
    launch = LaunchState(program, program.code.kernel(name), geometry, arguments)
    with np.errstate(all="ignore"):
        return _Scheduler(launch, regions, limit, cycles).finish()
