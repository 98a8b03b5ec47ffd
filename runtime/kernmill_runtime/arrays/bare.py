"""`BareTensor`s. Also provides copies and scratch memory for kinds that cannot allocate."""

import functools
from typing import Any

import numpy as np

from ..errors import ArgumentTypeError
from . import of_numpy
from .kind import Allocator, ArrayKind, Shape, View
from .strided_copies import download, upload

_HOST = of_numpy.NumpyKind()


class _GpuMemory:
    """Stream-ordered memory on the default stream, which is where these kinds launch."""

    _start = 0

    def __init__(self, gpu: Any, size: int, alignment: int) -> None:
        self._gpu = gpu
        with gpu.current() as cuda:
            self._start = cuda.get("cuMemAllocAsync", size + alignment, None)
        self.address = self._start + -self._start % alignment

    def __del__(self) -> None:
        if self._start:
            with self._gpu.current() as cuda:
                cuda.functions["cuMemFreeAsync"](self._start, None)


class BareTensorKind(ArrayKind):
    def view(self, array: Any) -> View:
        return View(*array)

    def swapped(self, array: Any) -> Any:
        return array

    def allocator(self, shape: Shape, dtype: str, like: Any, alignment: int) -> Allocator:
        raise ArgumentTypeError("outputs must be passed when the inputs are bare Tensors")

    def _memory(self, size: int, view: View, alignment: int) -> Allocator:
        if view.device.is_host:
            return _HOST.allocator((size,), "uint8", None, alignment)
        return functools.partial(_GpuMemory, view.device, size, alignment)

    def scratch_allocator(self, size: int, like: Any, alignment: int) -> Allocator:
        return self._memory(size, self.view(like), alignment)

    def address(self, scratch: Any) -> int:
        return scratch.address if isinstance(scratch, _GpuMemory) else _HOST.address(scratch)

    def stage(self, array: Any, view: View, alignment: int, keeps_values: bool) -> Any:
        """Without a framework, a strided GPU array is made contiguous by way of the host."""
        staged = self._memory(view.nbytes, view, alignment)()
        if keeps_values and view.nbytes and view.device.is_host:
            staged.view(f"u{view.itemsize}").reshape(view.shape)[...] = view.as_numpy()
        elif keeps_values and view.nbytes:
            upload(view._replace(address=staged.address, strides=None), download(view))
        return staged

    def clear(self, array: Any, view: View) -> None:
        if view.device.is_host:
            view._replace(address=view.device.host_address(view.address)).as_numpy()[...] = 0
        else:
            upload(view, np.zeros(view.shape, f"u{view.itemsize}"))

    def unstage(self, array: Any, view: View, staged: Any) -> None:
        if view.nbytes and view.device.is_host:
            view.as_numpy()[...] = staged.view(f"u{view.itemsize}").reshape(view.shape)
        elif view.nbytes:
            upload(view, download(view._replace(address=staged.address, strides=None)))
