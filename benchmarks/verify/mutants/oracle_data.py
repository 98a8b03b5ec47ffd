"""The oracle's input values, and the memory that they lie in."""

import ctypes
import functools
import math
import mmap
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernmill_runtime.expressions import parse

from .oracle_calls import Layout

Array = NDArray[Any]

STYLES = (
    *("normal", "normal", "normal", "scaled", "scaled", "shifted", "integers", "spread"),
    *("sorted", "spike", "runs", "NaN", "infinite", "masked"),
)
_GUARD_BYTES = 1 << 26
_ARENA_BYTES = 1 << 29
_MARGIN = 256  # the poisoned bytes on the side that has no guard page
_POISON = 0xFF  # NaN in every float


@functools.cache
def _normal_pool() -> Array:
    return np.random.default_rng(0).standard_normal(100_003)


def _floats(rng: np.random.Generator, count: int, style: str) -> Array:
    pool = _normal_pool()
    start = rng.integers(max(pool.size - count, pool.size // 2))
    x = np.resize(pool[start : start + count], count)
    somewhere = rng.integers(count, size=rng.integers(1, 4))
    match style:
        case "scaled":
            x *= 10 ** rng.choice([rng.uniform(-9, 4), rng.uniform(0, 2)])
        case "shifted":
            x = x * 10 ** rng.uniform(-2, 1) + rng.uniform(-1, 1) * 10 ** rng.uniform(0, 3)
        case "integers":
            x = np.rint(x * rng.choice([0.4, 2, 300]))
        case "spread":
            x *= np.exp(3 * x[::-1])
        case "sorted":
            x = np.linspace(20 * x[0], 20 * x[-1], count)
            x[somewhere[1:]] -= 1
        case "spike":
            x[somewhere] = rng.choice([-1, 1]) * 10 ** rng.uniform(1, 4)
        case "runs":
            length = int(rng.integers(1, count + 1))
            x = np.repeat(x[: -(-count // length)], length)[:count]
        case "NaN":
            x[somewhere] = np.nan
        case "infinite":
            x[somewhere] = rng.choice([-np.inf, np.inf])
        case "masked":
            x[somewhere.min() : somewhere.max() + 1] = -np.inf
    return x


def draw_values(
    rng: np.random.Generator,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    style: str,
    rule: Mapping[str, Any],
    scope: Mapping[str, Any],
) -> Array:
    if not math.prod(shape):
        return np.zeros(shape, dtype)
    if dtype.kind not in "iu":
        return _floats(rng, math.prod(shape), style).reshape(shape)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max + 1
    if "range" in rule:
        low, high = (parse(str(each))(scope) for each in rule["range"])
    elif style == "runs":
        return np.full(shape, rng.choice([low, high - 1]), dtype)
    return rng.integers(low, high, shape, dtype)


@functools.cache
def _arena(slot: int) -> Array:
    """Memory between two guard regions."""
    mapping = mmap.mmap(-1, _ARENA_BYTES + 2 * _GUARD_BYTES, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    arena = np.frombuffer(mapping, np.uint8)[_GUARD_BYTES:-_GUARD_BYTES]
    for guard in (arena.ctypes.data - _GUARD_BYTES, arena.ctypes.data + _ARENA_BYTES):
        if ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(_GUARD_BYTES), 0):
            raise OSError("cannot protect a guard page")
    return arena


class GuardedTensor:
    """It touches a guard page at one end, and has poison in its gaps and at the other end."""

    def __init__(self, slot: int, dtype: np.dtype[Any], layout: Layout, is_at_end: bool) -> None:
        self.strides = tuple(each * dtype.itemsize for each in layout.strides)
        reaches = [max(n - 1, 0) * step for n, step in zip(layout.shape, self.strides, strict=True)]
        self.span = sum(map(abs, reaches)) + dtype.itemsize if all(layout.shape) else 0
        arena, room = _arena(slot), self.span + _MARGIN
        self._bytes = arena[-room:] if is_at_end else arena[:room]
        start = _MARGIN if is_at_end else 0
        first = start - sum(each for each in reaches if each < 0) if self.span else start
        self.array: Array = np.ndarray(layout.shape, dtype, self._bytes, first, self.strides)
        self.lowest_address = self._bytes.ctypes.data + start
        self.address = self.lowest_address - start + first

    def poison(self) -> None:
        self._bytes[...] = _POISON

    def take(self) -> tuple[Array, bool]:
        """Moves the elements out. Also returns whether anything around them was written."""
        elements, bits = self.array.copy(), self.array.view(f"i{self.array.itemsize}")
        bits[...] = -1
        return elements, bool(self._bytes.min() != _POISON)
