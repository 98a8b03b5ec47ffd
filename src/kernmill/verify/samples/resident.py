"""A sample that stays in a GPU's memory, for the variants that are timed on it."""

import functools
from collections.abc import Callable

from kernmill_runtime.cuda import Gpu

from ...samples.index import SampleUse
from ...samples.sample import ALIGNMENT
from ..data import Array
from .contents import buffers_behind, load_sample
from .launching import LoadedBinary

Call = Callable[[], None]


class ResidentSample:
    """Use it inside `gpu.current()`. `allocate` gives memory that lasts as long as this object."""

    def __init__(self, gpu: Gpu, allocate: Callable[[int], int], case: SampleUse) -> None:
        self._gpu, self._allocate = gpu, allocate
        self._loaded = loaded = load_sample(case.path, case.digest)
        self._contents = loaded.before(loaded.sample.ran)
        self._addresses = [
            self._upload(content, buffer.misalignment)
            for content, buffer in zip(self._contents, loaded.sample.buffers, strict=True)
        ]
        self._originals: dict[int, int] = {}  # by the id of a content, which `_loaded` keeps alive

    def _upload(self, content: Array, misalignment: int = 0) -> int:
        start = self._allocate(content.size + ALIGNMENT)
        address = start + (misalignment - start) % ALIGNMENT
        if content.size:
            self._gpu.driver.call("cuMemcpyHtoD_v2", address, content.ctypes.data, content.size)
        return address

    def calls(self, subject: LoadedBinary, launch_number: int) -> tuple[Call, Call]:
        """Returns the launch, and what must come before each one: a copy that restores all memory
        which the kernel both reads and writes. That covers `restore_value` and `reset_to_zero`."""
        sample, gpu, use = self._loaded.sample, self._gpu, subject.binary.memory
        launch = sample.launches[launch_number]
        arguments, before = sample.arguments_of(launch), self._loaded.before(launch)
        prepared = subject.prepare(gpu, arguments, launch.grid, self._addresses)
        workspace = {n: self._allocate(each.nbytes) for n, each in prepared.plan.workspace.items()}
        read, written = (buffers_behind(arguments, each) for each in (use.read, use.written))
        hooked = {index for each in sample.launches for index, _ in each.before}
        copies = []
        for index in sorted(read & (written | hooked)):
            if id(content := before[index]) not in self._originals:
                self._originals[id(content)] = self._upload(content)
            copies.append((self._addresses[index], self._originals[id(content)], content.size))

        def restore() -> None:
            for copy in copies:
                gpu.driver.call("cuMemcpyDtoDAsync_v2", *copy, None)

        return functools.partial(prepared.run, gpu, workspace), restore
