"""The tensors and scalars of one shape, laid out on a device for the variants that are timed."""

import abc
import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from kernmill_runtime import Kernel
from kernmill_runtime.arrays import numpy_dtype
from kernmill_runtime.cuda import Gpu
from kernmill_runtime.device import BareTensor, Device

from ..timing.cpu import CACHE_LINE, CpuTimer, staggered_copy
from ..timing.gpu import GpuTimer, open_gpu_timer
from ..timing.timer import Sampler, TimedCall, Timer
from ..verify.data import Array, as_held, unpack
from ..verify.reference import TestCase
from ..verify.refills import independent_inputs, shifted
from ..verify.variant_under_test import VariantUnderTest


def _contents(case: TestCase, given: Mapping[str, Array]) -> dict[str, Array]:
    """Each tensor in the order in which it lies in memory."""
    contents = {}
    for tensor in case.signature.tensors:
        name, dtype = tensor.name, tensor.dtype(case.types)
        shape = dtype.held_shape(case.scope[name].shape)
        blank = np.zeros(shape, numpy_dtype(dtype.held_in))
        held = as_held(given[name], dtype) if name in given else blank
        contents[name] = np.asarray(held, order="C")
        if tensor.is_transposed:
            contents[name] = contents[name].swapaxes(-1, -2).copy()
    return contents


class Operands(abc.ABC):
    """Variants are timed on other values than the given ones, with which they are then checked."""

    timer: Timer

    def __init__(self, case: TestCase, given: Mapping[str, Array]) -> None:
        self._signature = signature = case.signature
        self._case = case
        self._contents = _contents(case, shifted(given, independent_inputs(signature, case.rules)))
        self._given = {name: each for name, each in _contents(case, given).items() if name in given}
        self._transposed = [tensor.name for tensor in signature.tensors if tensor.is_transposed]
        self._scalars = {scalar.name: case.scope[scalar.name] for scalar in signature.scalars}
        self._updates = [tensor.name for tensor in signature.written if tensor.role == "update"]

    def _view(self, name: str, array: Array) -> Array:
        return array.swapaxes(-1, -2) if name in self._transposed else array

    @abc.abstractmethod
    def sampler(self, subject: VariantUnderTest) -> Sampler:
        """Calls a variant on these operands, through the runtime's own launcher."""

    @abc.abstractmethod
    def _call_twice(self, subject: VariantUnderTest) -> dict[str, Array]:
        """Clears the outputs, and calls a variant on the timed values and then on the given ones,
        at addresses that it was timed with. Returns what it wrote, as that lies in memory."""

    def results(self, subject: VariantUnderTest) -> dict[str, Array]:
        """The outputs and updates for the given inputs. They are valid until the next call."""
        results = {}
        for name, held in self._call_twice(subject).items():
            array, shape = self._view(name, held), self._case.scope[name].shape
            results[name] = unpack(array, shape[-1]) if self._case.dtype(name).is_packed else array
        return results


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

    def _calls(self, subject: VariantUnderTest) -> list[TimedCall]:
        kernel = Kernel("the launch", subject.signature, [subject.variant])
        fixed, calls = self._scalars | subject.keywords(self._signature), []
        for arrays in self._copies:
            views = {name: self._view(name, array) for name, array in arrays.items()}
            restore = functools.partial(self._restore, arrays) if self._updates else None
            calls.append(TimedCall(functools.partial(kernel, **views, **fixed), restore))
        return calls

    def sampler(self, subject: VariantUnderTest) -> Sampler:
        return self.timer.sampler(self._calls(subject))

    def _call_twice(self, subject: VariantUnderTest) -> dict[str, Array]:
        arrays, call = self._copies[0], self._calls(subject)[0]
        for contents in (self._contents, self._given):
            for name, content in contents.items():
                arrays[name][...] = content
            call.run()
        return {tensor.name: arrays[tensor.name] for tensor in self._signature.written}


class _GpuOperands(Operands):
    timer: GpuTimer

    def __init__(
        self, case: TestCase, given: Mapping[str, Array], gpu: Gpu, timer: GpuTimer
    ) -> None:
        super().__init__(case, given)
        self._gpu, self.timer = gpu, timer
        self._tensors = {name: self._upload(name, each) for name, each in self._contents.items()}
        self._timed_values = {name: self._upload(name, self._contents[name]) for name in given}
        self._given_values = {name: self._upload(name, self._given[name]) for name in given}
        self._runs: dict[VariantUnderTest, Callable[[], object]] = {}

    def _upload(self, name: str, content: Array) -> BareTensor:
        array = self._view(name, content)
        address = self.timer.allocate(array.nbytes)
        self._gpu.driver.call("cuMemcpyHtoD_v2", address, array.ctypes.data, array.nbytes)
        tensor = BareTensor(address, array.dtype.name, array.shape, self._gpu)
        return tensor._replace(strides=array.strides) if name in self._transposed else tensor

    def _copy_in(self, name: str, source: BareTensor) -> None:
        arguments = self._tensors[name].address, source.address, self._contents[name].nbytes
        self._gpu.driver.call("cuMemcpyDtoDAsync_v2", *arguments, None)

    def _restore(self) -> None:
        for name in self._updates:
            self._copy_in(name, self._timed_values[name])

    def sampler(self, subject: VariantUnderTest) -> Sampler:
        call = subject.check(self._signature, self._scalars | self._tensors)
        plan = call.choice.plan
        assert plan is not None
        values: dict[str, Any] = dict(call.scalars)
        values |= {name: tensor.address for name, tensor in self._tensors.items()}
        values |= call.item_addresses
        values |= {name: self.timer.allocate(each.nbytes) for name, each in plan.workspace.items()}

        def run() -> None:
            for name in self._signature.zeroed:  # as a call does
                self._gpu.zero(self._tensors[name].address, self._contents[name].nbytes, 0)
            plan.run(self._gpu, values, 0)

        self._runs[subject] = run
        return self.timer.sampler([TimedCall(run, self._restore)])

    def _call_twice(self, subject: VariantUnderTest) -> dict[str, Array]:
        for name in self._contents.keys() - self._given.keys():
            self._gpu.zero(self._tensors[name].address, self._contents[name].nbytes, 0)
        for values in (self._timed_values, self._given_values):
            for name, source in values.items():
                self._copy_in(name, source)
            self._runs[subject]()
        self._gpu.driver.call("cuCtxSynchronize")
        results = {t.name: np.empty_like(self._contents[t.name]) for t in self._signature.written}
        for name, array in results.items():
            address = self._tensors[name].address
            self._gpu.driver.call("cuMemcpyDtoH_v2", array.ctypes.data, address, array.nbytes)
        return results


@contextlib.contextmanager
def open_operands(
    device: Device, case: TestCase, given: Mapping[str, Array], alignment: int
) -> Iterator[Operands]:
    if isinstance(device, Gpu):
        with open_gpu_timer(device) as timer:
            yield _GpuOperands(case, given, device, timer)
    else:
        yield _CpuOperands(case, given, alignment)
