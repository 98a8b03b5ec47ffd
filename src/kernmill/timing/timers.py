"""The memory and the clocks that variants are timed with, through the runtime's own launchers."""

import abc
import contextlib
import functools
import glob
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from kernmill_runtime import Kernel
from kernmill_runtime.arrays import numpy_dtype
from kernmill_runtime.cuda import Gpu
from kernmill_runtime.device import Device, Tensor

from ..util.files import read_or_none
from ..util.quantities import parse_size
from ..verify.data import Array, as_held
from ..verify.reference import TestCase
from ..verify.subject import Subject

Sampler = Callable[[], float]  # gives the seconds of one call

_SAMPLE_SECONDS = 5e-4
_MAX_SETS = 64
_MAX_ROTATED_BYTES = 128 << 20
_MAX_CALLS = 4096
_MAX_GPU_CALLS = 5
_SWEPT_CACHES = 5  # long enough for the host to queue a call behind it
_COPIED_BYTES = 128 << 20


def _contents(question: TestCase, given: Mapping[str, Array]) -> dict[str, Array]:
    """Each tensor as it lies in memory."""
    contents = {}
    for tensor in question.signature.tensors:
        name, dtype = tensor.name, tensor.dtype(question.types)
        shape = dtype.held_shape(question.scope[name].shape)
        blank = np.zeros(shape, numpy_dtype(dtype.held_in))
        contents[name] = as_held(given[name], dtype) if name in given else blank
        if tensor.is_transposed:
            contents[name] = contents[name].swapaxes(-1, -2).copy()
    return contents


class Timer(abc.ABC):
    def __init__(self, question: TestCase, given: Mapping[str, Array]) -> None:
        self.signature = signature = question.signature
        self.contents = _contents(question, given)
        self.transposed = [tensor.name for tensor in signature.tensors if tensor.is_transposed]
        self.scalars = {scalar.name: question.scope[scalar.name] for scalar in signature.scalars}
        self.updates = [tensor.name for tensor in signature.written if tensor.role == "update"]

    @abc.abstractmethod
    def sampler(self, subject: Subject) -> Sampler:
        """Warms the variant up."""


def _last_level_cache() -> float:
    paths = glob.glob("/sys/devices/system/cpu/cpu0/cache/index*/size")
    sizes = [parse_size(text.decode()) for path in paths if (text := read_or_none(path))]
    return max(sizes, default=32 << 20)


def _placed(content: Array, alignment: int, rng: np.random.Generator) -> Array:
    """At its own offset in a page, or all tensors would fight for the same cache sets."""
    memory = np.empty(content.nbytes + 2 * 4096, np.uint8)
    start = -memory.ctypes.data % 4096 + int(rng.integers(4096 // alignment)) * alignment
    array: Array = np.ndarray(content.shape, content.dtype, memory, start)
    array[...] = content
    return array


class CpuTimer(Timer):
    """Calls rotate among sets of tensors, so that none finds its own in a near cache."""

    def __init__(self, question: TestCase, given: Mapping[str, Array], alignment: int) -> None:
        super().__init__(question, given)
        size = max(sum(array.nbytes for array in self.contents.values()), 1)
        count = min(math.ceil(min(2 * _last_level_cache(), _MAX_ROTATED_BYTES) / size), _MAX_SETS)
        rng, alignment = np.random.default_rng(0), max(alignment, 64)
        self._sets = [
            {name: _placed(content, alignment, rng) for name, content in self.contents.items()}
            for _ in range(count)
        ]
        for arrays, name in itertools.product(self._sets, self.transposed):
            arrays[name] = arrays[name].swapaxes(-1, -2)
        self._turns = itertools.cycle(self._sets)

    def _time(self, kernel: Kernel, fixed: Mapping[str, Any], calls: int) -> float:
        taken = [{**arrays, **fixed} for arrays in itertools.islice(self._turns, calls)]
        start = time.perf_counter()
        for arguments in taken:
            kernel(**arguments)
        seconds = time.perf_counter() - start
        for arguments, name in itertools.product(taken, self.updates):
            arguments[name][...] = self.contents[name]
        return seconds / calls

    def sampler(self, subject: Subject) -> Sampler:
        kernel = Kernel("the launch", subject.signature, [subject.variant])
        timed = functools.partial(
            self._time, kernel, self.scalars | subject.keywords(self.signature)
        )
        if (first := timed(1)) > 20 * _SAMPLE_SECONDS:
            return functools.partial(timed, 1)
        for _ in range(min(len(self._sets), math.ceil(4 * _SAMPLE_SECONDS / first))):
            first = min(first, timed(1))
        # No set may be used twice before its updates are restored.
        most = len(self._sets) if self.updates else _MAX_CALLS
        return functools.partial(timed, min(math.ceil(_SAMPLE_SECONDS / first), most))


class GpuTimer(Timer):
    """Before each call, a large fill empties L2, and occupies the GPU while it is queued."""

    def __init__(
        self, question: TestCase, given: Mapping[str, Array], gpu: Gpu, held: contextlib.ExitStack
    ) -> None:
        super().__init__(question, given)
        self._gpu, self._held = gpu, held
        self._cuda = held.enter_context(gpu.current())
        self._swept = _SWEPT_CACHES * gpu.cache_bytes
        self._sweep = self._allocate(self._swept)
        self._events = [self._cuda.get("cuEventCreate", 0) for _ in range(2)]
        for event in self._events:
            held.callback(self._cuda.functions["cuEventDestroy_v2"], event)
        self._tensors = {name: self._upload(array) for name, array in self.contents.items()}
        for name in self.transposed:
            view = self.contents[name].swapaxes(-1, -2)
            self._tensors[name] = self._tensors[name]._replace(
                shape=view.shape, strides=view.strides
            )
        self._originals = {name: self._upload(self.contents[name]) for name in self.updates}

    def _allocate(self, size: int) -> int:
        start = int(self._cuda.get("cuMemAlloc_v2", size + 4096))
        self._held.callback(self._cuda.functions["cuMemFree_v2"], start)
        return start + -start % 4096

    def _upload(self, array: Array) -> Tensor:
        address = self._allocate(array.nbytes)
        self._cuda.call("cuMemcpyHtoD_v2", address, array.ctypes.data, array.nbytes)
        return Tensor(address, array.dtype.name, array.shape, self._gpu)

    def _time(self, launch: Callable[[], None]) -> float:
        cuda, (start, stop) = self._cuda, self._events
        for name, original in self._originals.items():
            places = self._tensors[name].address, original.address
            cuda.call("cuMemcpyDtoDAsync_v2", *places, self.contents[name].nbytes, None)
        self._gpu.zero(self._sweep, self._swept, 0)
        cuda.call("cuEventRecord", start, None)
        launch()
        cuda.call("cuEventRecord", stop, None)
        cuda.call("cuEventSynchronize", stop)
        return float(cuda.get("cuEventElapsedTime", start, stop)) / 1e3

    def sampler(self, subject: Subject) -> Sampler:
        call = subject.check(self.signature, self.scalars | self._tensors)
        plan = call.choice.plan
        assert plan is not None
        values = call.scalars | {name: tensor.address for name, tensor in self._tensors.items()}
        values |= {name: self._allocate(each.nbytes) for name, each in plan.workspace.items()}
        launch = functools.partial(plan.run, self._gpu, values, 0)
        first = min(self._time(launch) for _ in range(2))
        calls = min(math.ceil(_SAMPLE_SECONDS / max(first, 1e-6)), _MAX_GPU_CALLS)
        return lambda: statistics.median(self._time(launch) for _ in range(calls))

    def copy_seconds(self, size: int) -> float:
        places = self._allocate(size), self._allocate(size)
        copy = functools.partial(self._cuda.call, "cuMemcpyDtoDAsync_v2", *places, size, None)
        return min(self._time(copy) for _ in range(5))


@contextlib.contextmanager
def open_rig(
    device: Device, question: TestCase, given: Mapping[str, Array], alignment: int
) -> Iterator[Timer]:
    with contextlib.ExitStack() as held:
        if isinstance(device, Gpu):
            yield GpuTimer(question, given, device, held)
        else:
            yield CpuTimer(question, given, alignment)


def copy_rate(rig: Timer) -> float:
    """In GB/s, read and written together: the slope of a roofline."""
    if isinstance(rig, GpuTimer):
        return 2 * 4 * _COPIED_BYTES / rig.copy_seconds(4 * _COPIED_BYTES) / 1e9
    source, destination = np.ones((2, _COPIED_BYTES), np.uint8)
    times = []
    for _ in range(3):
        start = time.perf_counter()
        destination[...] = source
        times.append(time.perf_counter() - start)
    return 2 * _COPIED_BYTES / min(times) / 1e9
