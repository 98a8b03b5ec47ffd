"""The tensors and scalars of one shape, laid out on a device for the variants that are timed."""

import abc
import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kernmill_runtime import Kernel
from kernmill_runtime.arrays import numpy_dtype
from kernmill_runtime.cuda import Gpu
from kernmill_runtime.device import BareTensor, Device

from ..timing.cpu import CACHE_LINE, CpuTimer, staggered_copy
from ..timing.gpu import GpuTimer, open_gpu_timer
from ..timing.timer import Sampler, TimedCall, Timer
from ..verify.data import Array, as_held
from ..verify.reference import TestCase
from ..verify.variant_under_test import VariantUnderTest


def _contents(case: TestCase, given: Mapping[str, Array]) -> dict[str, Array]:
    """Each tensor in the order in which it lies in memory."""
    contents = {}
    for tensor in case.signature.tensors:
        name, dtype = tensor.name, tensor.dtype(case.types)
        shape = dtype.held_shape(case.scope[name].shape)
        blank = np.zeros(shape, numpy_dtype(dtype.held_in))
        contents[name] = as_held(given[name], dtype) if name in given else blank
        if tensor.is_transposed:
            contents[name] = contents[name].swapaxes(-1, -2).copy()
    return contents


class Operands(abc.ABC):
    timer: Timer

    def __init__(self, case: TestCase, given: Mapping[str, Array]) -> None:
        self._signature = signature = case.signature
        self._contents = _contents(case, given)
        self._transposed = [tensor.name for tensor in signature.tensors if tensor.is_transposed]
        self._scalars = {scalar.name: case.scope[scalar.name] for scalar in signature.scalars}
        self._updates = [tensor.name for tensor in signature.written if tensor.role == "update"]

    def _view(self, name: str, array: Array) -> Array:
        return array.swapaxes(-1, -2) if name in self._transposed else array

    @abc.abstractmethod
    def sampler(self, subject: VariantUnderTest) -> Sampler:
        """Calls a variant on these operands, through the runtime's own launcher."""


class _CpuOperands(Operands):
    def __init__(self, case: TestCase, given: Mapping[str, Array], alignment: int) -> None:
        super().__init__(case, given)
        self.timer = CpuTimer()
        count = self.timer.copies_needed(sum(array.nbytes for array in self._contents.values()))
        rng, alignment = np.random.default_rng(0), max(alignment, CACHE_LINE)
        self._copies = [
            {name: staggered_copy(array, alignment, rng) for name, array in self._contents.items()}
            for _ in range(count)
        ]

    def _restore(self, arrays: Mapping[str, Array]) -> None:
        for name in self._updates:
            arrays[name][...] = self._contents[name]

    def sampler(self, subject: VariantUnderTest) -> Sampler:
        kernel = Kernel("the launch", subject.signature, [subject.variant])
        fixed, calls = self._scalars | subject.keywords(self._signature), []
        for arrays in self._copies:
            views = {name: self._view(name, array) for name, array in arrays.items()}
            restore = functools.partial(self._restore, arrays) if self._updates else None
            calls.append(TimedCall(functools.partial(kernel, **views, **fixed), restore))
        return self.timer.sampler(calls)


class _GpuOperands(Operands):
    timer: GpuTimer

    def __init__(
        self, case: TestCase, given: Mapping[str, Array], gpu: Gpu, timer: GpuTimer
    ) -> None:
        super().__init__(case, given)
        self._gpu, self.timer = gpu, timer
        self._tensors = {name: self._upload(name) for name in self._contents}
        self._originals = {name: self._upload(name) for name in self._updates}

    def _upload(self, name: str) -> BareTensor:
        array = self._view(name, self._contents[name])
        address = self.timer.allocate(array.nbytes)
        self._gpu.driver.call("cuMemcpyHtoD_v2", address, array.ctypes.data, array.nbytes)
        tensor = BareTensor(address, array.dtype.name, array.shape, self._gpu)
        return tensor._replace(strides=array.strides) if name in self._transposed else tensor

    def _restore(self) -> None:
        for name, original in self._originals.items():
            arguments = self._tensors[name].address, original.address, self._contents[name].nbytes
            self._gpu.driver.call("cuMemcpyDtoDAsync_v2", *arguments, None)

    def sampler(self, subject: VariantUnderTest) -> Sampler:
        call = subject.check(self._signature, self._scalars | self._tensors)
        plan = call.choice.plan
        assert plan is not None
        values: dict[str, Any] = dict(call.scalars)
        values |= {name: tensor.address for name, tensor in self._tensors.items()}
        values |= {name: self.timer.allocate(each.nbytes) for name, each in plan.workspace.items()}
        run = functools.partial(plan.run, self._gpu, values, 0)
        return self.timer.sampler([TimedCall(run, self._restore)])


@contextlib.contextmanager
def open_operands(
    device: Device, case: TestCase, given: Mapping[str, Array], alignment: int
) -> Iterator[Operands]:
    if isinstance(device, Gpu):
        with open_gpu_timer(device) as timer:
            yield _GpuOperands(case, given, device, timer)
    else:
        yield _CpuOperands(case, given, alignment)
