"""torch's tensors."""

import ctypes
import functools
import math
import sys
from collections.abc import Callable
from typing import Any

from ..cpu import cpu
from ..device import Device
from ..errors import ArgumentTypeError, ArgumentValueError
from ..native import extension
from .kind import (
    Allocator,
    ArrayKind,
    Shape,
    View,
    contiguous_strides,
    dtype_name,
    find_gpu,
    lies_transposed,
)

torch: Any = sys.modules["torch"]

_EXCHANGE: Any = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
_TENSOR_IMPL_BYTES = 192  # a c10::TensorImpl has about so many, and ends with its keys
_ALIGNMENTS = {"cpu": 64, "cuda": 256}  # of what torch allocates


def _is_rocm() -> bool:
    """torch for ROCm calls its GPUs cuda too."""
    return torch.version.hip is not None


def _aligned_empty(shape: Shape, dtype: Any, device: Any, alignment: int) -> Any:
    size = math.prod(shape) * dtype.itemsize
    memory = torch.empty(size + alignment, dtype=torch.uint8, device=device)
    start = -memory.data_ptr() % alignment
    return memory[start : start + size].view(dtype).view(shape)


@functools.cache
def _inductors_allocator(kind: str) -> Any:
    """Skips torch's dispatcher, which is most of the cost, but takes no device."""
    if kind == "cuda" and torch.cuda.device_count() != 1:
        return None
    guards = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
    return getattr(guards, f"_empty_strided_{kind}", None)


def _offset_of(words: list[int], structures: list[int], size: int) -> int:
    """Where each structure has its own word. Raises StopIteration."""
    pairs = list(zip(words, structures, strict=True))
    return next(
        offset
        for offset in range(8, size, 8)
        if all(ctypes.c_uint64.from_address(start + offset).value == word for word, start in pairs)
    )


@functools.cache
def _key_set_offsets() -> tuple[int, int]:
    """The way from a tensor to its dispatch keys, which show a lazy negation. Asking `is_neg`
    costs more than all else in a call. The layout is torch's secret, so samples have to show it."""
    try:
        plain = torch.empty(1, dtype=torch.float32, device="cpu")
        samples = [plain, torch._neg_view(plain), torch.empty(1, device="meta")]
        inner = [sample._cdata for sample in samples]
        keys = [torch._C._dispatch_keys(sample).raw_repr() for sample in samples]
        if len(set(keys)) < len(keys):
            return 0, 0
        pointer_offset = _offset_of(inner, list(map(id, samples)), torch.Tensor.__basicsize__)
        return pointer_offset, _offset_of(keys, inner, _TENSOR_IMPL_BYTES)
    except (AttributeError, RuntimeError, StopIteration, TypeError):
        return 0, 0


def _read(tensor: Any) -> tuple[int, int, Any] | None:
    """For the C extension, under a torch that lacks DLPack's exchange interface."""
    if tensor.is_neg() or not (tensor.is_cuda or tensor.is_cpu):
        return None
    traits = id(tensor.dtype) << 8 ^ tensor.get_device() + 1
    if tensor.is_contiguous():
        return tensor.data_ptr(), traits, tensor.shape
    if lies_transposed(tensor.shape, tensor.stride()):
        return tensor.data_ptr(), ~traits, tensor.shape
    return None


class Kind(ArrayKind):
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
                f"is on {array.device}, which is no CPU and no NVIDIA or AMD GPU"
            )
        try:
            address = array.data_ptr()
        except RuntimeError:
            address = 0
        if not address and array.numel():
            raise ArgumentTypeError("has no memory; under a tracer, call the kernel's torch_op()")
        size = array.element_size()
        is_plain = array.is_contiguous() and not array.is_neg() and address % size == 0
        strides = None if is_plain else tuple(size * step for step in array.stride())
        return View(address, dtype_name(array.dtype), tuple(array.shape), device, strides)

    def is_transposed(self, array: Any, view: View) -> bool:
        return not array.is_neg() and super().is_transposed(array, view)

    def allocator(self, shape: Shape, dtype: str, like: Any, alignment: int) -> Allocator:
        element, device = getattr(torch, dtype), like.device
        if alignment > _ALIGNMENTS[device.type]:
            return functools.partial(_aligned_empty, shape, element, device, alignment)
        if all(shape) and (fast := _inductors_allocator(device.type)):
            return functools.partial(fast, shape, contiguous_strides(shape), element)
        return functools.partial(torch.empty, shape, dtype=element, device=device)

    def assign(self, array: Any, source: Any) -> None:
        array.data.copy_(source.data)  # past autograd, as the kernel itself goes

    def stream_getter(self, device: Any) -> Callable[[], int]:
        if raw := getattr(torch._C, "_cuda_getCurrentRawStream", None):
            return functools.partial(raw, device.ordinal)
        return lambda: int(torch.cuda.current_stream(device.ordinal).cuda_stream)

    def native_stream_getter(self, device: Any) -> Any:
        can_ask = extension.is_exchange(_EXCHANGE) and not _is_rocm()  # it would ask for CUDA's
        return _EXCHANGE if can_ask else self.stream_getter(device)

    def teach(self, array_type: type) -> bool:
        if array_type not in (torch.Tensor, torch.nn.Parameter):  # a subclass may hold anything
            return False
        return all(
            extension.add_exchange_type(each, _EXCHANGE, torch.Tensor.is_neg, *_key_set_offsets())
            or extension.add_described_type(each, _read)
            for each in (torch.Tensor, array_type)
        )
