"""Runs a captured binary once on a sample, with poisoned memory around each buffer."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kernmill_runtime.call import workspace_alignment
from kernmill_runtime.cuda import Gpu
from kernmill_runtime.device import Device
from kernmill_runtime.dtypes import DTYPES

from ...backends.emulation import Extent, SampleInterpreter, StepLimits
from ...errors import KernelEndedError
from ...model.memory_use import MemoryUse
from ...samples.sample import Argument, Descriptor, Launch, Sample
from ..buffers import Buffer, Placement, RunSetup
from ..gpu_memory import gpu_memory
from .contents import Memory, buffers_behind, dtype_of, pointers_of
from .launching import LoadedBinary

_RED_ZONE = 65536
_HINTED_ALIGNMENT = 16
_LONG_RUN_FACTOR = 16


class SampleSetup(NamedTuple):
    poison: int = 0  # which of the two fill patterns
    is_misaligned: bool = False
    poisons_outputs: bool = True
    needs_all_programs: bool = False  # if so, the interpreter leaves none out

    def __str__(self) -> str:
        return "with misaligned pointers, " if self.is_misaligned else ""


class Run(NamedTuple):
    initial: Memory
    final: Memory
    poisoned: frozenset[int]  # the buffers that held poison, since the kernel only writes them
    is_whole: bool  # False if the interpreter ran only some of the programs


class SampleRunner:
    def __init__(self, device: Device, steps: int, has_red_zones: bool) -> None:
        """`steps` limits the work of one run in the interpreter."""
        self._device, self._steps = device, steps
        self._red_zone = _RED_ZONE if has_red_zones else 0
        self.gpu_memory = gpu_memory(device) if isinstance(device, Gpu) else None

    def _setup(self, setup: SampleSetup) -> RunSetup:
        return RunSetup(Placement.BETWEEN_RED_ZONES, self._red_zone, setup.poison)

    def _buffer(
        self,
        sample: Sample,
        index: int,
        arguments: Mapping[str, Argument],
        use: MemoryUse,
        setup: SampleSetup,
    ) -> tuple[str, Buffer]:
        own = {n: each for n, each in pointers_of(arguments).items() if each.buffer == index}
        dtypes = sorted(map(dtype_of, own.values()), key=lambda each: each.size)
        size, shift = sample.buffers[index].size, sample.buffers[index].misalignment
        dtype = dtypes[0] if dtypes and size % dtypes[0].size == 0 else DTYPES["uint8"]
        is_fixed = any(n in use.aligned or isinstance(arguments[n], Descriptor) for n in own)
        if setup.is_misaligned and dtypes and not is_fixed:
            shift += dtypes[-1].size
        layout = (size // dtype.size,), _HINTED_ALIGNMENT, self._setup(setup)
        buffer = Buffer(self._device, index, dtype, *layout, shift=shift % _HINTED_ALIGNMENT)
        return " and ".join(own) or "a buffer", buffer

    def _launch_on_gpu(
        self,
        subject: LoadedBinary,
        launch: Launch,
        arguments: Mapping[str, Argument],
        buffers: list[tuple[str, Buffer]],
        setup: SampleSetup,
    ) -> None:
        """Adds the launch's scratch memory to `buffers`."""
        device, addresses = self._device, [each.lowest_address for _, each in buffers]
        assert self.gpu_memory is not None
        prepared, workspace = subject.prepare(device, arguments, launch.grid, addresses), {}
        for name, scratch in prepared.plan.workspace.items():
            layout = scratch.dtype, scratch.shape, workspace_alignment(device), self._setup(setup)
            buffers.append((name, buffer := Buffer(device, len(buffers), *layout)))
            workspace[name] = buffer.lowest_address
        self.gpu_memory.upload()
        with device.current():
            prepared.run(device, workspace)
        self.gpu_memory.download()

    def run(
        self,
        subject: LoadedBinary,
        sample: Sample,
        launch: Launch,
        before: Memory,
        setup: SampleSetup,
    ) -> Run:
        """Raises KernelEndedError for a fault, a stray write or a changed input."""
        arguments, use = sample.arguments_of(launch), subject.binary.memory
        written = buffers_behind(arguments, use.written)
        outputs = written - buffers_behind(arguments, use.read)
        poisoned = frozenset(outputs if setup.poisons_outputs else ())
        if self.gpu_memory:
            self.gpu_memory.start_run()
        buffers = [self._buffer(sample, i, arguments, use, setup) for i in range(len(before))]
        contents = [buffer.held.view(np.uint8) for _, buffer in buffers]
        initial = [
            each.copy() if index in poisoned else before[index]
            for index, each in enumerate(contents)
        ]
        for content, given in zip(contents, initial, strict=True):
            content[...] = given
        is_whole = True
        if isinstance(device := self._device, SampleInterpreter):
            device.tensors = [
                Extent(name, buffer.lowest_address, buffer.span, index in written)
                for index, (name, buffer) in enumerate(buffers)
            ]
            longest = _LONG_RUN_FACTOR * self._steps
            steps = StepLimits(self._steps, longest)
            if use.depends_on_order or setup.needs_all_programs:
                steps = StepLimits(longest, longest)
            is_whole = device.run(subject.binary.arguments, arguments, launch.grid, steps)
        else:
            self._launch_on_gpu(subject, launch, arguments, buffers, setup)
        for name, buffer in buffers:
            if overrun := buffer.out_of_bounds_write():
                raise KernelEndedError(f"wrote {overrun} {name}")
        for index in set(range(len(before))) - written:
            if not np.array_equal(contents[index], before[index]):
                raise KernelEndedError(f"changed its input {buffers[index][0]}")
        final = [each.copy() if i in written else before[i] for i, each in enumerate(contents)]
        return Run(initial, final, poisoned, is_whole)
