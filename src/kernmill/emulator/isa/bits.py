"""Bit operations that the scalar and the vector unit have in common, for any width."""

from typing import Any

import numpy as np

from ..access import bits_of
from ..memory import Array

_REVERSED = np.array([int(f"{n:08b}"[::-1], 2) for n in range(256)], np.uint8)
_ONES = np.array([n.bit_count() for n in range(256)], np.uint8)


def wide(values: Array) -> Array:
    return values.astype(np.int64)


def _amount(values: Array, amount: Array) -> Any:
    return (amount & 8 * values.itemsize - 1).astype(values.dtype)


def shift_left(values: Array, amount: Array) -> Any:
    return values << _amount(values, amount)


def shift_right(values: Array, amount: Array) -> Any:
    return values >> _amount(values, amount)


def _bytes(values: Array) -> Array:
    return np.ascontiguousarray(values)[..., None].view(np.uint8)


def count_ones(values: Array) -> Any:
    return _ONES[_bytes(values)].sum(axis=-1, dtype=np.int32)


def reverse_bits(values: Array) -> Array:
    return np.ascontiguousarray(_REVERSED[_bytes(values)[..., ::-1]]).view(values.dtype)[..., 0]


def lowest_one(values: Array) -> Array:
    """The position of the lowest set bit, or -1 if there is none."""
    return np.where(values == 0, -1, count_ones(~values & values - values.dtype.type(1)))


def highest_one(values: Array) -> Array:
    """The position of the highest set bit, from the top. For negatives, of the highest zero."""
    return lowest_one(reverse_bits(bits_of(np.where(values < 0, ~values, values))))


def low_ones(width: Array, dtype: Any) -> Array:
    ones = ~(~np.zeros((), dtype) << width.astype(dtype))
    return np.where(width >= 8 * np.dtype(dtype).itemsize, ~np.zeros((), dtype), ones).astype(dtype)


def extract(values: Array, offset: Array, width: Array) -> Any:
    """A field, extended by its sign if the values have one."""
    mask = low_ones(width, bits_of(values).dtype)
    field = bits_of(shift_right(values, offset)) & mask
    if values.dtype.kind != "i":
        return field
    sign = mask ^ mask >> mask.dtype.type(1)
    return (field ^ sign) - sign


def product_high(a: Array, b: Array) -> Any:
    widest = a.dtype.kind + "8"
    return a.astype(widest) * b.astype(widest) >> np.array(32, widest)


def sum_and_carry(*terms: Array) -> tuple[Array, Array]:
    """With negated terms, this gives a difference and its borrow."""
    total: Any = sum(map(wide, terms))
    return total, total >> 32 != 0
