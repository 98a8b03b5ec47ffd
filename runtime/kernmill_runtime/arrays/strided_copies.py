"""Copies between the host and a strided array on a GPU, for arrays whose framework cannot."""

import ctypes
import itertools
import operator
from ctypes import c_int, c_size_t, c_uint64
from typing import Any

import numpy as np

from ..expressions import contiguous_strides
from .kind import View

_HOST, _DEVICE = 1, 2  # CUmemorytype
_MAX_PITCH = 2**31 - 1


class _CopyEndpoint(ctypes.Structure):
    _fields_ = (
        ("x", c_size_t), ("y", c_size_t), ("memory_type", c_int), ("host", c_uint64),
        ("device", c_uint64), ("array", c_uint64), ("pitch", c_size_t),
    )  # fmt: skip


class _Copy2d(ctypes.Structure):
    """CUDA_MEMCPY2D, which HIP mirrors."""

    _fields_ = (
        ("source", _CopyEndpoint),
        ("target", _CopyEndpoint),
        ("width", c_size_t),
        ("height", c_size_t),
    )


def download(view: View) -> Any:
    """The array's elements as unsigned integers, in a strided NumPy array."""
    strides = view.strides or contiguous_strides(view.shape, view.itemsize)
    reaches = [step * (length - 1) for step, length in zip(strides, view.shape, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    span = np.empty(sum(map(abs, reaches)) + view.itemsize, np.uint8)
    with view.device.current(view.address) as cuda:
        cuda.call("cuMemcpyDtoH_v2", span.ctypes.data, view.address - before, span.size)
    return np.ndarray(view.shape, f"u{view.itemsize}", span, before, strides)


def _in_memory_order(view: View, elements: Any) -> tuple[int, list[tuple[int, int]], Any]:
    """The lowest address, the length and stride of each axis of bytes, and those bytes.

    The axes run from the largest stride to a stride of 1, and neighbours are merged where they can.
    """
    strides = view.strides or contiguous_strides(view.shape, view.itemsize)
    reversed_axes = tuple(axis for axis, step in enumerate(strides) if step < 0)
    address = view.address + sum(strides[axis] * (view.shape[axis] - 1) for axis in reversed_axes)
    order = sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
    axes = [(view.itemsize, 1)]
    for axis in reversed(order):
        length, step = view.shape[axis], abs(strides[axis])
        if step == axes[0][0] * axes[0][1]:
            axes[0] = (axes[0][0] * length, axes[0][1])
        elif length > 1:
            axes.insert(0, (length, step))
    ordered = np.ascontiguousarray(np.flip(elements, reversed_axes).transpose(order))
    return address, axes, ordered.reshape(-1).view(np.uint8).reshape([n for n, _ in axes])


def upload(view: View, elements: Any) -> None:
    """Writes the array's elements, and returns when they have arrived.

    The gaps between them are not touched, since another stream may be writing there.
    """
    address, axes, content = _in_memory_order(view, elements)
    axes, content = [(1, axes[-1][0]), *axes], content[None]
    # One copy takes rows at a fixed pitch. The longest axis gives those, and a loop the others.
    usable = (axis for axis in range(len(axes) - 1) if axis == 0 or axes[axis][1] <= _MAX_PITCH)
    rows = max(usable, key=lambda axis: axes[axis][0])
    content = np.ascontiguousarray(np.moveaxis(content, rows, -2))
    (height, pitch), (width, _) = axes.pop(rows), axes.pop()
    steps = [step for _, step in axes]
    with view.device.current(view.address) as cuda:
        for index in itertools.product(*(range(length) for length, _ in axes)):
            start, block = address + sum(map(operator.mul, index, steps)), content[index]
            if height == 1:
                cuda.call("cuMemcpyHtoD_v2", start, block.ctypes.data, width)
            else:
                source = _CopyEndpoint(memory_type=_HOST, host=block.ctypes.data, pitch=width)
                target = _CopyEndpoint(memory_type=_DEVICE, device=start, pitch=pitch)
                copy = _Copy2d(source, target, width, height)
                cuda.call("cuMemcpy2DUnaligned_v2", ctypes.byref(copy))
        # A copy from pageable memory returns once it is staged, before it has reached the GPU.
        cuda.call("cuStreamSynchronize", None)
