"""Decides which elements of a replayed result are too far from the expected ones.

There is no exact result to go by, and no formula. So the allowed error follows from the coarsest
float that the kernel computes with, and from the size of an element and of those around it.
"""

from typing import Any, NamedTuple

import numpy as np

from kernmill_runtime.dtypes import DTYPES, DType

from ...model.spec import Bounds
from ..compare import wrong_floats
from ..data import Array

_MAX_RATE = 2.0**-6  # two steps of bfloat16
_FLOAT32_RATE, _FLOAT64_RATE = 2.0**-14, 2.0**-40  # they allow for long sums in another order
_WIDE_STEPS = 16  # by which a float of 32 or 64 bits may differ, even where an update is tiny
_HUGE = 2.0**24  # larger values among smaller ones are masks or padding, and no measure of scale
_MIN_FOR_A_MEAN = 256
_MAX_ROUNDED_SHARE = 0.02
# How many times a result's movement under rounded inputs its error may be: at most, and on average.
_MOVEMENTS, _MEAN_MOVEMENTS = 8, 3
_LEAST_NORMAL = 2.0 ** DTYPES["float32"].least_exponent  # GPUs may flush smaller ones


class Mismatch(NamedTuple):
    wrong: Array  # a mask
    size: str  # how large the error is, in words that tell nothing of the values


def _rate(fraction_bits: int) -> float:
    if fraction_bits > DTYPES["float32"].fraction_bits:
        return _FLOAT64_RATE
    return min(max(8 * 2.0**-fraction_bits, _FLOAT32_RATE), _MAX_RATE)


def _finite(array: Array) -> Array:
    return np.where(np.isfinite(array), array, 0)


def _root_mean_square(sizes: Array, axis: Any = None) -> Array:
    """Of those that are not zero. Scaled first, so that no square overflows."""
    largest = sizes.max(initial=0) or 1
    squares = np.square(sizes / largest).sum(axis, keepdims=True)
    counts = np.maximum(np.count_nonzero(sizes, axis, keepdims=True), 1)
    return np.asarray(np.sqrt(squares / counts) * largest, sizes.dtype)


def _local_scale(sizes: Array) -> Array:
    """The largest of the usual size in the tensor, in an element's row, and in its column."""
    scale = _root_mean_square(sizes)
    for axis in (-1, -2) if sizes.ndim > 1 else ():
        if sizes.shape[axis] > 1:
            scale = np.maximum(scale, _root_mean_square(sizes, axis))
    return scale


def _without_fill_values(sizes: Array, wanted: Array) -> Array:
    """Leaves out the large constants that stand for minus infinity, and uninitialized values."""
    is_fill = sizes > _HUGE
    lowest = wanted == _finite(wanted).min(initial=0)
    if np.count_nonzero(lowest) > max(wanted.size // 100, 1):
        is_fill |= lowest
    rest = np.where(is_fill, 0, sizes)
    is_apart = sizes.max(initial=0) > 64 * rest.max(initial=0) > 0
    return rest if is_apart else sizes


class Comparison(NamedTuple):
    """One written argument. All arrays have its shape."""

    dtype: DType
    got: Array
    wanted: Array
    is_result: Array  # False where neither run has written anything
    updated: Array | None  # what it held before, if the kernel also reads it
    fraction_bits: int
    configured: Bounds | None

    def _widened(self, array: Array) -> Array:
        return array.astype(np.float64 if self.dtype.size == 8 else np.float32)

    def _integer_mismatch(self) -> Mismatch | None:
        wrong = np.asarray(self.got != self.wanted)
        wanted = self.wanted.astype(np.float64)
        distances = np.abs(self.got.astype(np.float64) - wanted)
        if bounds := self.configured:
            wrong &= distances > bounds["atol"] + bounds["rtol"] * np.abs(wanted)
        elif self.dtype.is_integer and self.dtype.size == 1 and self.fraction_bits < 52:
            # A quantized value on the edge between two steps may go either way.
            is_rare = np.count_nonzero(wrong) <= _MAX_ROUNDED_SHARE * np.count_nonzero(
                self.is_result
            )
            wrong &= distances > (1 if is_rare else 0)
        return Mismatch(wrong, "") if wrong.any() else None

    def _float_mismatch(self, moved: Array | None) -> Mismatch | None:
        got, wanted, dtype = self._widened(self.got), self._widened(self.wanted), self.dtype
        sizes = np.abs(_finite(wanted)) * self.is_result
        if bounds := self.configured:
            wrong = wrong_floats(self.got, wanted, bounds["atol"] + bounds["rtol"] * sizes)
            return self._described(wrong, got, wanted, sizes)
        own = sizes
        if self.updated is not None:  # a small update to a large value must be right as well
            own = np.fmin(sizes, np.abs(wanted - self._widened(self.updated)))
        usual = _without_fill_values(own, wanted)
        rate = _rate(min(self.fraction_bits, max(dtype.fraction_bits, 7)))
        allowed = rate * (own + _local_scale(usual))
        step = dtype.epsilon * (_WIDE_STEPS if dtype.size >= 4 else 1)
        mean_allowed = rate * np.abs(_finite(wanted) * (usual > 0)).mean()
        if moved is not None:
            movement = _finite(np.abs(self._widened(moved) - got)) * (usual == own)
            allowed = np.maximum(allowed, _MOVEMENTS * np.maximum(movement, _local_scale(movement)))
            mean_allowed = max(mean_allowed, _MEAN_MOVEMENTS * movement.mean())
        underflow = dtype.smallest if dtype.size == 8 else max(dtype.smallest, _LEAST_NORMAL)
        wrong = wrong_floats(self.got, wanted, allowed + step * sizes + underflow)
        # One step of float8 is over 6%, so only the mean shows a smaller error.
        has_mean = dtype.size == 1 and np.count_nonzero(usual) >= _MIN_FOR_A_MEAN
        if has_mean and (_finite(np.abs(got - wanted)) * (usual > 0)).mean() > mean_allowed:
            wrong |= _finite(got) != _finite(wanted)
        return self._described(wrong, got, wanted, _without_fill_values(sizes, wanted))

    def _described(self, wrong: Array, got: Array, wanted: Array, sizes: Array) -> Mismatch | None:
        if not wrong.any():
            return None
        scale = np.maximum(np.abs(wanted), _root_mean_square(sizes))[wrong]
        shares = np.abs(got - wanted)[wrong] / scale
        if not np.isfinite(got - wanted)[wrong].all():
            return Mismatch(wrong, "some are NaN or infinite in only one of the two")
        if not shares.max() < 10:
            return Mismatch(wrong, "the worst is off by many times its size")
        return Mismatch(wrong, f"the worst is off by {100 * shares.max():.3g}% of its usual size")

    def mismatch(self, moved: Array | None = None) -> Mismatch | None:
        """`moved` is the kernel's result on inputs with rounding errors. It shows where terms
        cancel, so that an error may be large beside the result."""
        if self.configured and np.isinf(self.configured["atol"]):
            return None
        with np.errstate(all="ignore"):
            return self._float_mismatch(moved) if self.dtype.is_float else self._integer_mismatch()
