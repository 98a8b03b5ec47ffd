"""Gives random inputs a structure: constant rows, an order, exact ties, NaN and so on.

A pattern proposes values, and the input's `Domain` keeps those that its rule and dtype allow.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernmill_runtime.dtypes import DTYPES, DType

from . import data_kinds as kinds
from .data import Array, Domain, element_type

OUTLIERS = ("nudged", "lowered", "raised", "zero", "repeated")
SPECIAL_OUTLIERS = {"NaN": math.nan, "infinite": -math.inf}

_OFFSET_MEAN = 48  # float16 still holds its square
_TINY = 1e-8  # 1 + x is 1 in float32, while the fourth power is still a normal number
_SPARSE_TERMS = 8
_DENSE_TAIL = 64
_ELEMENTS_PER_SPECIAL = 2000


class _Input(NamedTuple):
    rng: np.random.Generator
    values: Array  # normal data, floats in float64
    domain: Domain
    longest: int  # the longest axis of any input
    is_largest: bool
    outputs: Sequence[DType]


def _constant(given: _Input, is_least: bool = False) -> Any:
    """A positive float whose sums are exact in float64, or an extreme integer."""
    if given.domain.dtype.is_float:
        return abs(float(np.float32(given.values.flat[0])))
    if is_least and (least := given.values.min()) < 0:  # its square overflows first
        return given.domain.dtype.bounds[0] if given.domain.dtype.size == 1 else least
    return given.values.max()


def _with_slices(given: _Input, value: float) -> Array:
    """Fills one slice across each axis, so a row, a column and so on. A vector gets a stretch."""
    values = given.values.copy()
    if values.ndim == 1:
        values[len(values) // 4 : len(values) // 2] = value
    for axis, length in enumerate(values.shape if values.ndim > 1 else ()):
        if length > 1:
            values.swapaxes(0, axis)[given.rng.integers(length)] = value
    return values


def _padding(given: _Input) -> Array:
    low, dtype = given.domain.low, given.domain.dtype
    if not dtype.is_integer or math.isinf(low):
        return given.values
    return np.full_like(given.values, max(math.ceil(low), dtype.bounds[0]))


def _sorted(values: Array) -> Array:
    for axis in range(values.ndim):
        values = np.sort(values, axis)
    return values


def _offset(given: _Input) -> Array:
    """The spread is so small that a difference of squares loses every digit."""
    is_allowed = given.domain.holds(np.array(_OFFSET_MEAN))
    mean = _OFFSET_MEAN if is_allowed else given.values.flat[0]
    spread = math.sqrt(given.domain.dtype.epsilon) / 2
    return np.asarray(mean * (1 + spread * given.rng.standard_normal(given.values.shape)))


def _tiny(given: _Input) -> Array:
    scale = max(_TINY, 2.0**given.domain.dtype.least_exponent)
    return np.asarray(scale * given.rng.standard_normal(given.values.shape))


def _halfway(given: _Input) -> Array:
    """Multiples of 1/2, their neighbours, and ties of a narrower output. A smaller input is
    probably a scale, and gets powers of two, which keep the ties exact."""
    rng, shape, dtype = given.rng, given.values.shape, given.domain.dtype
    if not given.is_largest:
        return np.asarray(2.0 ** rng.integers(-1, 2, shape))
    halves = rng.integers(-16, 17, shape) / 2
    choices = [*[halves] * 4, halves * (1 - dtype.epsilon / 2), halves * (1 + dtype.epsilon)]
    for output in given.outputs:
        if output.is_float and output.epsilon > dtype.epsilon:
            steps = rng.integers(1 << output.fraction_bits, size=shape) + 0.5
            choices += [np.copysign(1 + steps * output.epsilon, halves)] * 2
    return np.asarray(np.choose(rng.integers(len(choices), size=shape), choices))


def _thinned(given: _Input, values: Array, terms: int, tail: int) -> Array:
    """Keeps about `terms` values along the longest axis, and those at its ends."""
    if given.longest not in values.shape:
        return values
    kept = given.rng.random(values.shape) < terms / given.longest
    along = kept.swapaxes(0, values.shape.index(given.longest))
    along[:1] = along[-tail:] = True
    return np.where(kept, values, 0)


def _signs(given: _Input) -> Array:
    """Sums of these are integers that even bfloat16 holds."""
    signs = given.rng.choice((-1, 1), given.values.shape)
    return _thinned(given, signs, kinds.LONG_AXIS, _DENSE_TAIL)


_Pattern = Callable[[_Input], Array]
_FOR_FLOATS: Mapping[str, _Pattern] = {
    kinds.OFFSET: _offset,
    kinds.TINY: _tiny,
    kinds.HALFWAY: _halfway,
}
_FOR_ALL: Mapping[str, _Pattern] = {
    kinds.ZERO: lambda given: np.zeros_like(given.values),
    kinds.CONSTANT: lambda given: np.full_like(given.values, _constant(given)),
    kinds.PARTLY_ZERO: lambda given: _with_slices(given, 0),
    kinds.PARTLY_CONSTANT: lambda given: _with_slices(given, _constant(given, is_least=True)),
    kinds.ASCENDING: lambda given: _sorted(given.values),
    kinds.DESCENDING: lambda given: np.flip(_sorted(given.values)),
    kinds.PADDING: _padding,
    kinds.SIGNS: _signs,
    kinds.SPARSE: lambda given: _thinned(given, given.values, _SPARSE_TERMS, _SPARSE_TERMS),
}


def _make_equal(given: dict[str, Array], domains: Mapping[str, Domain]) -> None:
    """Copies into each input what it has in common with the first of its rank and dtype."""
    for name, domain in domains.items():
        array = given[name]
        first = next(a for a in given.values() if (a.ndim, a.dtype) == (array.ndim, array.dtype))
        common: Any = (*map(slice, np.minimum(first.shape, array.shape)), ...)
        array[common] = domain.restrict(first[common], array[common])


def arrange(
    rng: np.random.Generator,
    kind: str,
    given: dict[str, Array],
    domains: Mapping[str, Domain],
    outputs: Sequence[DType],
) -> None:
    """Changes the inputs that have a domain. The others come from a generator, or are empty."""
    if kind == kinds.EQUAL:
        _make_equal(given, domains)
    longest = max((length for array in given.values() for length in array.shape), default=1)
    for name, domain in domains.items():
        is_float, drawn = domain.dtype.is_float, given[name]
        if pattern := _FOR_ALL.get(kind) or (is_float and _FOR_FLOATS.get(kind)):
            is_largest = all(drawn.size >= other.size for other in given.values())
            values = drawn.astype(np.float64) if is_float else drawn
            proposed = pattern(_Input(rng, values, domain, longest, is_largest, outputs))
            given[name] = domain.restrict(proposed, drawn)


def scatter(rng: np.random.Generator, array: Array, words: Sequence[str]) -> None:
    """Inserts values such as "nan", so sparsely that most sums stay finite."""
    for word in words if array.size else ():
        count = 1 + array.size // _ELEMENTS_PER_SPECIAL
        array.flat[rng.integers(0, array.size, count)] = float(word)


def _mask(array: Array) -> None:
    """Masks the start of every second row, the end of the others, and all of the last row."""
    rows = array.reshape(-1, array.shape[-1])
    count = rows.shape[1] * 3 // 4
    rows[::2, :count] = rows[1::2, rows.shape[1] - count :] = -np.inf
    if len(rows) > 1:
        rows[-1] = -np.inf


def insert_special_values(
    rng: np.random.Generator, kind: str, name: str, array: Array, dtype: DType, number: int
) -> None:
    """`number` counts the inputs, so that they have their last NaN in different places."""
    if kind == kinds.NAN:
        scatter(rng, array, ["nan"])
        # NVIDIA's NaN has all of its fraction set, so adding to those bits carries into the sign.
        array.view(f"u{dtype.size}").flat[~number % array.size] = (1 << dtype.bits - 1) - 1
    elif kind == kinds.INFINITE and dtype.has_infinity:
        scatter(rng, array, ["inf", "-inf"])
    elif kind == kinds.MASKED + name:
        _mask(array)


def _next_value(value: Array, dtype: DType) -> Array:
    step = abs(value) * max(dtype.epsilon, DTYPES["float64"].epsilon) if dtype.is_float else 1
    return np.asarray(value + step)


def insert_outlier(array: Array, domain: Domain, index: int, change: str) -> None:
    """Changes one element, if the domain allows it."""
    dtype = domain.dtype
    if change in SPECIAL_OUTLIERS:
        array.flat[index] = SPECIAL_OUTLIERS[change]
        return
    values = array.reshape(-1).astype(np.float64 if dtype.is_float else object)
    beyond = 2 * abs(values).max() + 1
    least, greatest = values.min(), values.max()
    proposals = {
        "nudged": [_next_value(values[index], dtype)],
        "lowered": [-beyond, domain.low, least / 2 if dtype.is_float else least - 1, least],
        "raised": [beyond, _next_value(greatest, dtype), greatest],
        "zero": [0],
        "repeated": [values[index - 1]],
    }[change]
    for value in proposals:
        if math.isfinite(value) and domain.holds(np.asarray(value)):
            array.flat[index] = np.asarray(value).astype(element_type(dtype))
            return
