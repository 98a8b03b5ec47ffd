"""Draws the random values of a case's inputs, within the limits of the config's `data` rules."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernmill_runtime.arrays import numpy_dtype
from kernmill_runtime.dtypes import DType
from kernmill_runtime.expressions import parse

from ..errors import ProjectError
from ..model.spec import DataRule
from .cases import Case
from .data_kinds import LARGE, NEGATIVE, NORMAL, POSITIVE, SMALL, TIED, WIDE

Array = NDArray[Any]

# A huge tensor repeats one block. Its length is prime, so a wrapped offset reads other values.
_BLOCK = 1_000_003
_SMALL_INTEGERS = 100
_LARGEST = 200
_QUIET_TAIL = 64


def element_type(dtype: DType) -> Any:
    """The NumPy dtype of the unpacked values. Only the kernel sees int4 packed in pairs."""
    return numpy_dtype("int8" if dtype.is_packed else dtype.name)


def unpack(pairs: Array, length: int) -> Array:
    signed = pairs.view(np.int8)
    both = np.stack([signed << 4 >> 4, signed >> 4], axis=-1)
    return np.ascontiguousarray(both.reshape(*pairs.shape[:-1], 2 * pairs.shape[-1])[..., :length])


def pack(values: Array, pairs: Array) -> None:
    """Packs int4 values into `pairs`. In a row of odd length, the last four bits are kept."""
    nibbles = values.astype(np.uint8) & 15
    whole = nibbles.shape[-1] // 2
    pairs[...] = pairs & 0xF0 | nibbles[..., ::2]
    pairs[..., :whole] = pairs[..., :whole] & 15 | nibbles[..., 1::2] << 4


def as_held(values: Array, dtype: DType) -> Array:
    """Returns the values as the kernel gets them, which for int4 means packed."""
    if not dtype.is_packed:
        return values
    pairs = np.zeros(dtype.held_shape(values.shape), np.uint8)
    pack(values, pairs)
    return pairs


def _floats(rng: np.random.Generator, count: int, kind: str) -> Array:
    if kind == WIDE:
        return np.asarray(rng.choice((-1, 1), count) * 10 ** rng.uniform(-3, 2, count))
    if kind == LARGE:  # overflows exp in float32, while float16 still holds the squares
        return np.clip(50 * rng.standard_normal(count), -_LARGEST, _LARGEST)
    if kind == NEGATIVE:  # underflows exp in every element
        return np.asarray(-np.minimum(110 + 30 * np.abs(rng.standard_normal(count)), 200))
    if kind == POSITIVE:
        return np.asarray(np.abs(rng.standard_normal(count)))
    if kind == TIED:
        return np.asarray(rng.choice([0, 0, *rng.standard_normal(4)], count))
    return rng.standard_normal(count) * 1e-3 if kind == SMALL else rng.standard_normal(count)


def _integer_bounds(dtype: DType, kind: str) -> tuple[int, int]:
    least, greatest = dtype.bounds
    if dtype.size == 1 or (kind == WIDE and (dtype.size == 2 or least == 0)):
        return least, greatest
    # Wide signed values leave room for sums, whose overflow C does not define.
    limit = 1 << 8 * dtype.size - 7 if kind == WIDE else _SMALL_INTEGERS
    return max(least, -limit), limit


def _integers(
    rng: np.random.Generator, count: int, dtype: DType, kind: str, low: Any, high: Any
) -> Array:
    least, greatest = _integer_bounds(dtype, kind)
    first = least if low is None else math.ceil(low)
    last = greatest if high is None else math.ceil(high) - 1
    if low is None and last < first:
        first = last - _SMALL_INTEGERS
    elif high is None and last < first:
        last = first + _SMALL_INTEGERS
    first, last = max(first, dtype.bounds[0]), min(last, dtype.bounds[1])
    if first > last:
        raise ValueError
    drawn = rng.integers(first, last, count, np.uint64 if first >= 0 else np.int64, endpoint=True)
    if count >= 4 and (low, high) != (None, None):
        drawn[rng.choice(count, 2, replace=False)] = first, last
    return drawn.astype(element_type(dtype))


def _bounded_floats(
    rng: np.random.Generator, count: int, dtype: DType, kind: str, low: Any, high: Any
) -> Array:
    values = _floats(rng, count, kind)
    if low is not None and high is not None:
        if kind == WIDE and 0 < low < high:
            values = np.exp(rng.uniform(math.log(low), math.log(high), count))
        else:
            values = rng.uniform(low, high, count)
    elif low is not None or high is not None:
        values = high - np.abs(values) if low is None else low + np.abs(values)
    rounded = values.astype(element_type(dtype))
    if (low, high) == (None, None):
        return rounded
    # Rounding to the dtype can carry a value over a bound.
    exact = rounded.astype(np.float64)
    low, high = -np.inf if low is None else low, np.inf if high is None else high
    inside = (exact >= low) & (exact < high)
    if not inside.any():
        raise ValueError
    rounded[~inside] = rounded[inside][0]
    return rounded


class Domain(NamedTuple):
    """The values that an input may hold: those of its dtype from `low`, and below `high`."""

    dtype: DType
    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def of(cls, dtype: DType, rule: DataRule, scope: Mapping[str, Any]) -> "Domain":
        if rule.get("positive"):
            return cls(dtype, 2.0**dtype.least_exponent if dtype.is_float else 1)
        low, high = rule.get("range", (None, None))
        return cls(
            dtype, parse(low)(scope) if low else -math.inf, parse(high)(scope) if high else math.inf
        )

    def holds(self, values: Array) -> Array:
        if self.dtype.is_float:
            values = values.astype(element_type(self.dtype)).astype(np.float64)
            fits = np.isfinite(values)
        else:
            least, greatest = self.dtype.bounds
            fits = (values >= least) & (values <= greatest)
        return np.asarray(fits & (values >= self.low) & (values < self.high))

    def restrict(self, proposed: Array, drawn: Array) -> Array:
        """The proposed values if allowed, else their magnitudes, else the drawn ones."""
        values, proposed = drawn.copy(), np.asarray(proposed)
        with np.errstate(all="ignore"):
            if not (allowed := self.holds(proposed)).all():
                proposed = np.where(allowed, proposed, abs(proposed))
                allowed = self.holds(proposed)
            np.copyto(values, proposed.astype(drawn.dtype), where=allowed)
        return values


def draw(
    rng: np.random.Generator, name: str, domain: Domain, case: Case, shape: tuple[int, ...]
) -> Array:
    dtype = domain.dtype
    size = math.prod(shape)
    if size == 0:
        return np.empty(shape, element_type(dtype))
    low, high = (None if math.isinf(bound) else bound for bound in domain[1:])
    count = max(min(size, _BLOCK), 16)
    try:
        make = _bounded_floats if dtype.is_float else _integers
        values = make(rng, count, dtype, case.data, low, high)
    except (OverflowError, ValueError):
        problem = f"the range that `data` gives {name} contains no {dtype.name} value"
        raise ProjectError(f"on {case}, {problem}") from None
    values = values[:size] if size <= count else np.resize(values, size)
    if dtype.is_float and case.data == NORMAL and size % 2 and size > 8 and low is high is None:
        # Put the extremes last, to reveal a maximum or a minimum that skips the tail.
        values[-2:] = rng.uniform(5, 6, 2) * (-1, 1)
    if dtype.is_float and case.data == LARGE and size > 2 * _QUIET_TAIL and low is high is None:
        # A shift by the maximum cancels, so a wrong one shows only if the true one is far above.
        values[-_QUIET_TAIL:] = values[-_QUIET_TAIL:].astype(np.float64) / 4
        values[-1] = _LARGEST
    return values.reshape(shape)
