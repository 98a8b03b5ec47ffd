"""A multiply-add with one rounding, which NumPy lacks."""

from typing import Any

import numpy as np

from ..memory import Array

_SPLITTER = 2.0**27 + 1
_FAR = 200  # binary places, past which one term only decides how the other is rounded


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _sum_rounded_to_odd(a: Array, b: Array) -> Array:
    """Rounding this again, to two bits fewer or more, is as good as rounding the exact sum."""
    total, error = _two_sum(a, b)
    is_inexact = abs(error) > 0
    toward_zero = total.view(np.int64) - (is_inexact & ((error < 0) != (total < 0)))
    odd: Array = (toward_zero | is_inexact).view(np.float64)
    return odd


def _halves(values: Array) -> tuple[Array, Array]:
    scaled = values * _SPLITTER
    high = scaled - (scaled - values)
    return high, values - high


def _fma_f64(a: Array, b: Array, c: Array, scale: Any) -> Any:
    """Boldo and Melquiond's emulation of FMA. A subnormal result is rounded twice."""
    (x, x_power), (y, y_power), (z, z_power) = map(np.frexp, (a, b, c))
    power, product = x_power + y_power, x * y
    (x_high, x_low), (y_high, y_low) = _halves(x), _halves(y)
    lost = (x_high * y_high - product) + x_high * y_low + x_low * y_high + x_low * y_low
    total, error = _two_sum(np.ldexp(z, (z_power - power).clip(-_FAR, _FAR)), product)
    result = np.ldexp(total + _sum_rounded_to_odd(error, lost), power + scale)
    is_plain = (product == 0) | ~np.isfinite(product + z) | ((z_power - power > _FAR) & (z != 0))
    plain = np.where((product == 0) | ~np.isfinite(product), product + c, c)
    return np.where(is_plain, np.ldexp(plain, scale), result)


def fused(a: Array, b: Array, c: Array, scale: Any = 0) -> Any:
    """(a * b + c) * 2 ** scale, in float64, such that converting it to their type is exact."""
    if a.dtype == np.float64:
        return _fma_f64(a, b, c, scale)
    total = _sum_rounded_to_odd(a.astype(np.float64) * b, c.astype(np.float64))
    return np.ldexp(total, scale) if np.ndim(scale) else total
