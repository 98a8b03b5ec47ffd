"""What atomics compute, in the LDS and in memory alike."""

import operator
from typing import Any

import numpy as np

from ..access import dtype_of
from ..memory import Array
from . import floats
from .alu import Function

OF_UNSIGNED: dict[str, Function] = {
    "add": operator.add,
    "sub": operator.sub,
    "inc": lambda old, most: (old + old.dtype.type(1)) * (old < most),
    "dec": lambda old, most: np.where((old == 0) | (old > most), most, old - old.dtype.type(1)),
}
OF_BITS: dict[str, Function] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
EXTREMES: dict[str, Function] = {"min": np.minimum, "max": np.maximum}
OF_FLOATS: dict[str, Function] = {"add": operator.add, "min": floats.minimum, "max": floats.maximum}


def swap(old: Array, new: Array) -> Array:
    return new


def swap_if_equal(old: Array, expected: Array, new: Array) -> Array:
    return np.where(old == expected, new, old)


def _add_pairs(name: str) -> Function:
    def add(old: Array, other: Array) -> Any:
        first, second = (np.ascontiguousarray(each).view(dtype_of(name)) for each in (old, other))
        return (first + second).view(np.uint32)

    return add


OF_PAIRS = {name: _add_pairs(name) for name in ("f16", "bf16")}
