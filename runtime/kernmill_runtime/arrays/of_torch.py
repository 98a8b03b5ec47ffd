"""torch's tensors."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

from ..cpu import cpu
from ..device import Device
from ..errors import ArgumentTypeError, ArgumentValueError
from ..expressions import contiguous_strides
from ..native import extension
from .kind import (
    Allocator,
    ArrayKind,
    Shape,
    View,
    dtype_name,
    find_gpu,
)
from .torch_layout import describe_torch

torch: Any = sys.modules["torch"]

_EXCHANGE: Any = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
_ALIGNMENTS = {"cpu": 64, "cuda": 256}  # of torch's allocations


def _is_rocm() -> bool:
    """torch for ROCm calls its GPUs cuda too."""
    return torch.version.hip is not None


def _aligned_empty(shape: Shape, dtype: Any, device: Any, alignment: int) -> Any:
    size = math.prod(shape) * dtype.itemsize
    memory = torch.empty(size + alignment, dtype=torch.uint8, device=device)
    start = -memory.data_ptr() % alignment
    return memory[start : start + size].view(dtype).view(shape).data  # not a view to autograd


@functools.cache
def _inductors_allocator(kind: str) -> Any:
    """Skips torch's dispatcher, which is most of the cost, but takes no device."""
    if kind == "cuda" and torch.cuda.device_count() != 1:
        return None
    guards = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
    return getattr(guards, f"_empty_strided_{kind}", None)


def _address(tensor: Any) -> int:
    """Raises unless its storage holds all of its elements.

    A view of a fake tensor, of a wrapper subclass or of freed storage has an address all the same:
    its offset from zero.
    """
    if not tensor.numel():
        return 0
    try:
        storage = tensor.untyped_storage()
        has_memory = storage.device.type != "meta" and storage.data_ptr() != 0
    except (NotImplementedError, RuntimeError):
        has_memory = False
    if not has_memory:
        raise ArgumentTypeError(
            "has no memory: it is a fake tensor, a wrapper of others, or its storage was freed"
        )
    last = sum(
        (length - 1) * step for length, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    if (needed := (tensor.storage_offset() + last + 1) * tensor.element_size()) > storage.nbytes():
        raise ArgumentValueError(
            f"needs {needed:,} bytes, but its storage has {storage.nbytes():,}"
        )
    return int(tensor.data_ptr())


def _read(tensor: Any) -> tuple[int, int, Any, Any] | None:
    """For the C extension, under a torch that lacks DLPack's exchange interface."""
    if not (tensor.is_cuda or tensor.is_cpu):
        return None
    traits = id(tensor.dtype) << 8 ^ tensor.get_device() + 1
    strides = None if tensor.is_contiguous() else tensor.stride()
    return tensor.data_ptr(), traits, tensor.shape, strides


class TorchKind(ArrayKind):
    keeps_graph_memory = True

    def view(self, array: Any) -> View:
        if array.layout != torch.strided or array.is_nested:
            raise ArgumentTypeError(f"has the layout {array.layout}; kernels take dense tensors")
        device: Device
        if array.is_cuda:
            device = find_gpu(array.get_device(), _is_rocm())
        elif array.is_cpu:
            device = cpu()
        else:
            raise ArgumentValueError(
                f"is on {array.device}, not on a CPU, an NVIDIA GPU or an AMD GPU"
            )
        address, size = _address(array), array.element_size()
        is_plain = array.is_contiguous() and not array.is_neg() and address % size == 0
        strides = None if is_plain else tuple(size * step for step in array.stride())
        return View(address, dtype_name(array.dtype), tuple(array.shape), device, strides)

    def holds_its_values(self, array: Any) -> bool:
        return not array.is_neg()

    def mark_written(self, array: Any) -> None:
        torch.autograd.graph.increment_version(array)

    def allocator(self, shape: Shape, dtype: str, like: Any, alignment: int) -> Allocator:
        element, device = getattr(torch, dtype), like.device
        if alignment > _ALIGNMENTS[device.type]:
            return functools.partial(_aligned_empty, shape, element, device, alignment)
        if all(shape) and (fast := _inductors_allocator(device.type)):
            return functools.partial(fast, shape, contiguous_strides(shape), element)
        return functools.partial(torch.empty, shape, dtype=element, device=device)

    def assign(self, array: Any, source: Any) -> None:
        array.data.copy_(source.data)  # bypasses autograd, as the kernel does

    def clear(self, array: Any, view: View) -> None:
        array.data.zero_()

    def stream_getter(self, device: Any) -> Callable[[], int]:
        if raw := getattr(torch._C, "_cuda_getCurrentRawStream", None):
            return functools.partial(raw, device.ordinal)
        return lambda: int(torch.cuda.current_stream(device.ordinal).cuda_stream)

    def native_stream_getter(self, device: Any) -> Any:
        can_ask = extension.is_exchange(_EXCHANGE) and not _is_rocm()  # it queries only CUDA
        return _EXCHANGE if can_ask else self.stream_getter(device)

    def native_allocator(self, dtype: str, like: Any) -> Any:
        fast = _inductors_allocator(like.device.type)
        return fast and (fast, getattr(torch, dtype), _ALIGNMENTS[like.device.type])

    def register_with_extension(self, array_type: type) -> bool:
        if array_type not in (torch.Tensor, torch.nn.Parameter):  # a subclass may hold anything
            return False
        if not (description := describe_torch()):
            return False
        classes = (torch.Tensor, array_type)
        return all(extension.add_torch_type(c, _EXCHANGE, _read, description) for c in classes)
