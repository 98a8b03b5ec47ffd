"""The MODE register's directed rounding modes.

NumPy rounds to nearest. A directed result is that one or its neighbour, and the sign of the
rounding error tells which. Rounding twice in one direction equals rounding once, so every
operation is rounded to float64 first, and then to its own type.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..memory import Array

NEAREST, UP, DOWN, TOWARD_ZERO = range(4)  # as MODE encodes them
_FIRST_MODE_BIT = {"f32": 0, "f16": 2, "f64": 2}
_MAX_POWER = 4096  # scaling by more than this overflows or underflows every float64


@dataclass(frozen=True)
class Rounded:
    """An operation that follows the rounding mode. Calling it rounds to nearest."""

    nearest: Callable[..., Any]
    directed: Callable[..., Array]  # takes the direction first, and returns float64

    def __call__(self, *values: Any) -> Any:
        return self.nearest(*values)


def direction_of(mode: int, type_name: str) -> int:
    return mode >> _FIRST_MODE_BIT[type_name] & 3


def corrected(nearest: Array, error: Array, direction: int) -> Array:
    """`error` has the sign of the exact value minus `nearest`. It is 0 or NaN if they are equal."""
    if direction == TOWARD_ZERO:
        is_wrong, toward = np.sign(error) * np.sign(nearest) < 0, 0.0
    else:
        is_wrong, toward = (error > 0, np.inf) if direction == UP else (error < 0, -np.inf)
    return np.where(is_wrong, np.nextafter(nearest, nearest.dtype.type(toward)), nearest)


def narrowed(values: Array, dtype: Any, direction: int) -> Array:
    nearest = values.astype(dtype, copy=False)
    return corrected(nearest, values - nearest, direction) if direction else nearest


def scaled(values: Array, power: Any, direction: int) -> Array:
    """values * 2 ** power, which is inexact only if it overflows or becomes subnormal."""
    power = np.clip(power, -_MAX_POWER, _MAX_POWER)
    nearest: Array = np.ldexp(values, power)
    if direction == NEAREST:
        return nearest
    return corrected(nearest, values - np.ldexp(nearest, -power), direction)
