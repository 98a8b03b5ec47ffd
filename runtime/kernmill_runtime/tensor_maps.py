"""TMA descriptors. Each holds its tensor's address, so it is encoded anew at each launch."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .device import Descriptor
from .driver import Driver
from .dtypes import DTYPES

MAX_RANK = 5
_BYTES = 128
# CUtensorMapDataType, from cuda.h. Beyond its size, the type matters only to a TMA reduction.
_TYPES = {
    "uint32": 2, "int32": 3, "uint64": 4, "int64": 5,
    "float16": 6, "float32": 7, "float64": 8, "bfloat16": 9,
}  # fmt: skip
_UINT8, _UINT16, TF32 = 0, 1, 11
SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_PROMOTING_128_BYTES = 2
# Drivers up to CUDA 13.1 set a bit that small tensors must not have. Triton clears it too.
_LAST_FAULTY_DRIVER = 13010
_SMALL_BYTES = 128 << 10
_FAULTY_BIT = 1 << 21


class TensorMap(NamedTuple):
    """The arguments of cuTensorMapEncode*, innermost axis first."""

    position: int
    type: int
    rank: int
    swizzle: int
    cleared_bits: int  # of its second word
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    steps: tuple[int, ...]
    is_im2col: bool
    corners: tuple[int, ...]  # for im2col: the lower corner, then the upper corner

    def encode(self, driver: Driver, address: int, pads_with_nan: bool = False) -> Any:
        memory = ctypes.create_string_buffer(2 * _BYTES)
        skipped = -ctypes.addressof(memory) % _BYTES
        words = (ctypes.c_uint64 * (_BYTES // 8)).from_buffer(memory, skipped)
        wide, narrow = ctypes.c_uint64 * MAX_RANK, ctypes.c_uint32 * MAX_RANK
        head = words, self.type, self.rank, address, wide(*self.sizes), wide(*self.strides)
        modes = narrow(*self.steps), 0, self.swizzle, _PROMOTING_128_BYTES, int(pads_with_nan)
        if self.is_im2col:
            lower, upper = ((ctypes.c_int * 2)(*self.corners[at : at + 2]) for at in (0, 2))
            driver.call("cuTensorMapEncodeIm2col", *head, lower, upper, *self.box[:2], *modes)
        else:
            driver.call("cuTensorMapEncodeTiled", *head, narrow(*self.box), *modes)
        words[1] &= ~self.cleared_bits
        return words


def _padded_to_max_rank(numbers: Sequence[int]) -> tuple[int, ...]:
    return (*numbers, *[0] * MAX_RANK)[:MAX_RANK]


def has_faulty_tensor_maps(driver: Driver) -> bool:
    return bool(driver.get("cuDriverGetVersion") <= _LAST_FAULTY_DRIVER)


def element_type(dtype: str) -> int:
    return _TYPES.get(dtype, _UINT16 if DTYPES[dtype].size == 2 else _UINT8)


def tensor_map(driver: Driver, descriptor: Descriptor) -> TensorMap:
    size, sizes = DTYPES[descriptor.dtype].size, descriptor.shape[::-1]
    contiguous = [math.prod(sizes[:axis]) for axis in range(1, len(sizes))]
    strides = [size * stride for stride in descriptor.strides[::-1] or contiguous]
    last = sum((n - 1) * stride for n, stride in zip(sizes, (size, *strides), strict=True))
    is_small = last + size <= _SMALL_BYTES
    is_faulty = is_small and has_faulty_tensor_maps(driver)
    height, width, down, across, above, beside = descriptor.windows or (1, 1, 1, 1, 0, 0)
    return TensorMap(
        descriptor.position,
        element_type(descriptor.dtype),
        len(sizes),
        SWIZZLES[descriptor.swizzle],
        _FAULTY_BIT if is_faulty else 0,
        _padded_to_max_rank(sizes),
        _padded_to_max_rank(strides),
        _padded_to_max_rank(descriptor.block[::-1]),
        (1, across, down, 1, 1),
        bool(descriptor.windows),
        (-beside, -above, beside - width + 1, above - height + 1),
    )
