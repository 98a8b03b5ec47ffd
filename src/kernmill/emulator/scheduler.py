"""Runs a launch batch by batch. More batches become resident if one waits for a later one."""

import hashlib
import math
from collections.abc import Sequence

import numpy as np

from .batch import TIME_SLICE, WorkgroupBatch
from .code_object import LANES
from .errors import KernelFaultError, UnsupportedError
from .memory import Region, content_of
from .program import LoadedProgram
from .startup import Geometry, LaunchState, check

_WAVES_PER_BATCH = 128  # more would not fit the CPU's cache
_SCRATCH_PER_BATCH = 32 << 20
_MAX_RESIDENT_BATCHES = 32
LIMIT = 1_000_000


class _Scheduler:
    def __init__(self, launch: LaunchState, regions: Sequence[Region], limit: int) -> None:
        self._launch, self._regions, self._limit = launch, regions, limit
        geometry, kernel = launch.geometry, launch.kernel
        room = _SCRATCH_PER_BATCH // (LANES * kernel.descriptor.scratch_bytes + 1)
        step = max(min(_WAVES_PER_BATCH, room) // geometry.waves, 1)
        total = math.prod(geometry.grid)
        self._waiting = (np.arange(n, min(n + step, total)) for n in range(0, total, step))
        self._next = next(self._waiting, None)
        self._batches: list[WorkgroupBatch] = []
        self._states: set[bytes] = set()  # since the last batch came or went

    def _start_batches(self, count: int) -> None:
        self._states.clear()
        while self._next is not None and (count := count - 1) >= 0:
            self._batches.append(WorkgroupBatch(self._launch, self._next, self._regions))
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
            elif steps >= checked + TIME_SLICE * len(self._batches) > 0:
                self._check_progress()
                checked = steps
        return instructions


def run(
    program: LoadedProgram,
    name: str,
    geometry: Geometry,
    arguments: Sequence[bytes],
    regions: Sequence[Region],
    limit: int = LIMIT,
) -> int:
    """Runs a kernel on the host's own memory, of which it may touch `regions`.

    A wave may run `limit` instructions. Returns how many all the waves ran.
    Raises KernelFaultError, UnsupportedError or CodeObjectError.
    """
    kernel = program.code.kernel(name)
    check(kernel, geometry, arguments)
    with np.errstate(all="ignore"):
        return _Scheduler(
            LaunchState(program, kernel, geometry, arguments), regions, limit
        ).finish()
