"""Floating-point arithmetic. What hardware approximates to 1 ULP is correctly rounded here."""

import functools
import operator
from typing import Any

import numpy as np

from ..access import bits_of
from ..memory import Array
from .alu import Function, alu, flushed, reverse
from .rounding import DOWN, UP, Rounded, corrected, narrowed, scaled

_SPLITTER = 2.0**27 + 1
_FAR = 200  # binary places, past which one term only decides how the other is rounded
_TURN = 2 * np.pi
_PI_BITS = 1280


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


def _fma_terms(a: Array, b: Array, c: Array) -> tuple[Array, Array, Array]:
    """Boldo and Melquiond's emulation of FMA in float64. In every rounding mode, a * b + c
    rounds as (large + small) * 2 ** power does."""
    (x, x_power), (y, y_power), (z, z_power) = map(np.frexp, (a, b, c))
    power, product = x_power + y_power, x * y
    (x_high, x_low), (y_high, y_low) = _halves(x), _halves(y)
    lost = (x_high * y_high - product) + x_high * y_low + x_low * y_high + x_low * y_low
    total, error = _two_sum(np.ldexp(z, (z_power - power).clip(-_FAR, _FAR)), product)
    is_plain = (product == 0) | ~np.isfinite(product + z)
    plain = np.where((product == 0) | ~np.isfinite(product), product + c, c)
    cases = [is_plain, (z_power - power > _FAR) & (z != 0)]
    return (
        np.select(cases, [plain, z], total),
        np.select(cases, [-0.0, np.ldexp(product, -_FAR)], _sum_rounded_to_odd(error, lost)),
        np.select(cases, [0, z_power], power),
    )


def _nearest_fma(a: Array, b: Array, c: Array, scale: Any = 0) -> Any:
    """(a * b + c) * 2 ** scale in float64. Converted to their type, it has been rounded once,
    except that a subnormal float64 has been rounded twice."""
    if a.dtype == np.float64:
        large, small, power = _fma_terms(a, b, c)
        return np.ldexp(large + small, power + scale)
    total = _sum_rounded_to_odd(a.astype(np.float64) * b, c.astype(np.float64))
    return np.ldexp(total, scale) if np.ndim(scale) else total


def _directed_fma(direction: int, a: Array, b: Array, c: Array, scale: Any = 0) -> Array:
    if direction == DOWN:  # only in this mode do terms that cancel give -0
        return -_directed_fma(UP, -a, b, -c, scale)
    large, small, power = _fma_terms(*(each.astype(np.float64) for each in (a, b, c)))
    return scaled(corrected(*_two_sum(large, small), direction), power + scale, direction)


def _directed_sum(direction: int, a: Array, b: Array) -> Array:
    return _directed_fma(direction, a, np.ones_like(a), b)


def _directed_product(direction: int, a: Array, b: Array) -> Array:
    return _directed_fma(direction, a, b, np.copysign(0, a * b))


fused = Rounded(_nearest_fma, _directed_fma)
add = Rounded(operator.add, _directed_sum)
multiply = Rounded(operator.mul, _directed_product)
_subtract = Rounded(operator.sub, lambda direction, a, b: _directed_sum(direction, a, -b))
_subtract_reversed = Rounded(
    reverse(operator.sub), lambda direction, a, b: _directed_sum(direction, b, -a)
)
_ldexp = Rounded(np.ldexp, lambda direction, a, n: scaled(a.astype(np.float64), n, direction))


def minimum(a: Array, b: Array) -> Array:
    """Ignores a NaN operand, and treats -0 as less than 0."""
    return np.where(a == b, (bits_of(a) | bits_of(b)).view(a.dtype), np.fmin(a, b))


def maximum(a: Array, b: Array) -> Array:
    return np.where(a == b, (bits_of(a) & bits_of(b)).view(a.dtype), np.fmax(a, b))


def _median(a: Array, b: Array, c: Array) -> Array:
    lower, has_nan = minimum(a, b), np.isnan(a) | np.isnan(b) | np.isnan(c)
    return np.where(has_nan, minimum(lower, c), maximum(lower, minimum(maximum(a, b), c)))


def _directed_unfused(direction: int, a: Array, b: Array, c: Array) -> Array:
    product = narrowed(_directed_product(direction, a, b), a.dtype, direction)
    return _directed_sum(direction, flushed(product), c)


def _zero_if_either_is(a: Array, b: Array, product: Array) -> Array:
    return np.where((a == 0) | (b == 0), np.float32(0), product)


def _below_one(values: Array, dtype: Any) -> Any:
    return np.minimum(values, np.nextafter(dtype.type(1), dtype.type(0)))


_unfused = Rounded(lambda a, b, c: flushed(a * b) + c, _directed_unfused)
_legacy_product = Rounded(
    lambda a, b: _zero_if_either_is(a, b, a * b),
    lambda direction, a, b: _zero_if_either_is(a, b, _directed_product(direction, a, b)),
)
_fraction = Rounded(
    lambda a: _below_one(a - np.floor(a), a.dtype),
    lambda direction, a: _below_one(_directed_sum(direction, a, -np.floor(a)), a.dtype),
)


def _in_float64(function: Function) -> Function:
    return lambda a: function(a.astype(np.float64))


def _in_revolutions(function: Function) -> Function:
    return _in_float64(lambda a: function((a - np.rint(a)) * _TURN))


def _exponent(values: Array) -> Any:
    """The biased exponent field."""
    limits = np.finfo(values.dtype)
    return (bits_of(values) >> limits.nmant).astype(np.int64) & (1 << limits.nexp) - 1


def _division_scale_exponent(dtype: Any) -> int:
    return 64 if dtype == np.float32 else 128


def _scale_for_division(value: Array, denominator: Array, numerator: Array) -> tuple[Array, Array]:
    """v_div_scale. `value` is one of the others. The mask tells v_div_fmas to scale back."""
    limits, step = np.finfo(value.dtype), _division_scale_exponent(value.dtype)
    is_denominator, is_numerator = value == denominator, value == numerator
    is_inverse_tiny = abs(1 / denominator) < limits.tiny
    is_quotient_tiny = abs(numerator / denominator) < limits.tiny
    # The first case that holds applies. Each has its condition, a power of two, and the mask.
    cases = (
        (
            _exponent(numerator) - _exponent(denominator) >= limits.maxexp * 3 // 4,
            step * is_denominator,
            True,
        ),
        (_exponent(denominator) == 0, step, False),
        (is_inverse_tiny & is_quotient_tiny, -step * is_denominator, True),
        (is_inverse_tiny, -step, False),
        (is_quotient_tiny, step * is_numerator, True),
        (_exponent(numerator) <= limits.nmant + 1, step, False),
    )
    conditions, powers, masks = zip(*cases, strict=True)
    has_zero = (denominator == 0) | (numerator == 0)
    scaled = np.where(has_zero, np.nan, np.ldexp(value, np.select(conditions, powers, 0)))
    return scaled, np.select(conditions, masks, False) & ~has_zero


def _undo_division_scale(quotient: Array, was_scaled: Array) -> Any:
    step = _division_scale_exponent(quotient.dtype)
    return np.where(abs(quotient) >= 2, step, -step) * was_scaled


_last_step_of_division = Rounded(
    lambda a, b, c, was_scaled: _nearest_fma(a, b, c, _undo_division_scale(c, was_scaled)),
    lambda direction, a, b, c, was_scaled: _directed_fma(
        direction, a, b, c, _undo_division_scale(c, was_scaled)
    ),
)


def _fix_up_division(quotient: Array, denominator: Array, numerator: Array) -> Array:
    true, limits = numerator / denominator, np.finfo(quotient.dtype)
    is_special = (
        ~np.isfinite(numerator) | ~np.isfinite(denominator) | (numerator == 0) | (denominator == 0)
    )
    vanishes = _exponent(numerator) - _exponent(denominator) < limits.minexp - limits.nmant - 1
    ordinary = np.copysign(np.where(np.isnan(quotient), np.inf, quotient), true)
    return np.where(is_special | vanishes, true, ordinary)


@functools.cache
def _two_over_pi() -> int:
    """Its first _PI_BITS binary places, by Machin's formula."""
    one = 1 << _PI_BITS + 32

    def arc_cotangent(x: int) -> int:
        return int(sum((-1) ** n * (one // x ** (2 * n + 1) // (2 * n + 1)) for n in range(300)))

    return (one << _PI_BITS) // (8 * arc_cotangent(5) - 2 * arc_cotangent(239))


def _part_of_two_over_pi(angle: Array, segment: Array) -> Any:
    exponent = _exponent(angle)
    skipped = 53 * (segment & 31).astype(np.int64) + (exponent - 1077).clip(0)
    shifts, which = np.unique(skipped, return_inverse=True)
    parts = [(_two_over_pi() << int(n) + 53 >> _PI_BITS) % (1 << 53) for n in shifts]
    chosen = np.array(parts, np.float64)[which].reshape(skipped.shape)
    return np.ldexp(chosen, 128 * (exponent >= 1968) - 53 - skipped)


_ROUNDINGS: dict[str, Function] = {
    "trunc": np.trunc, "ceil": np.ceil, "floor": np.floor, "rndne": np.rint, "fract": _fraction,
    "frexp_mant": lambda a: np.frexp(a)[0],
}  # fmt: skip
_ROOTS: dict[str, Function] = {
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsq": lambda a: 1 / np.sqrt(a),
}
_OTHERS: dict[str, Function] = {
    "exp": np.exp2,
    "log": np.log2,
    "sin": _in_revolutions(np.sin),
    "cos": _in_revolutions(np.cos),
}

for t in ("f16", "f32", "f64"):
    one, two, three = (f"{t} = {f'{t} ' * count}" for count in (1, 2, 3))
    halves = ["selects halves"] if t == "f16" else []
    integer = "i16" if t == "f16" else "i32"
    alu(f"v_add_{t}", two, add)
    alu(f"v_mul_{t}", two, multiply)
    alu(f"v_min_{t}", two, minimum)
    alu(f"v_max_{t}", two, maximum)
    alu(f"v_fma_{t}", three, fused, *halves)
    alu(f"v_div_fixup_{t}", three, _fix_up_division, *halves)
    alu(f"v_ldexp_{t}", f"{t} = {t} {integer}", _ldexp)
    alu(f"v_frexp_exp_{integer}_{t}", f"{integer} = {t}", lambda a: np.frexp(a)[1] * np.isfinite(a))
    for name, function in _ROUNDINGS.items():
        alu(f"v_{name}_{t}", one, function)
    for name, function in (_ROOTS if t == "f64" else _ROOTS | _OTHERS).items():
        flushes = ["flushes"] if t == "f32" and name not in ("sin", "cos") else []
        alu(f"v_{name}_{t}", one, _in_float64(function), *flushes)
    alu(f"v_fmac_{t}", f"{two} self", fused)
    if t != "f16":
        alu(f"v_div_scale_{t}", f"{t} mask = {t} {t} {t}", _scale_for_division, "keeps subnormals")
        alu(f"v_div_fmas_{t}", f"{three} vcc", _last_step_of_division, "keeps subnormals")
    if t != "f64":
        kept = ["keeps the high half"] if t == "f16" else []
        alu(f"v_sub_{t}", two, _subtract)
        alu(f"v_subrev_{t}", two, _subtract_reversed)
        alu(f"v_min3_{t}", three, lambda a, b, c: minimum(minimum(a, b), c), *halves)
        alu(f"v_max3_{t}", three, lambda a, b, c: maximum(maximum(a, b), c), *halves)
        alu(f"v_med3_{t}", three, _median, *halves)
        alu(f"v_mad_{t}", three, _unfused, "flushes", *halves)
        alu(f"v_mac_{t}", f"{two} self", _unfused, "flushes", *kept)
        alu(f"v_madmk_{t}", f"{t} = {t} K {t}", _unfused, "flushes", "is plain", *kept)
        alu(f"v_madak_{t}", f"{two} K", _unfused, "flushes", "is plain", *kept)
        alu(f"v_fmamk_{t}", f"{t} = {t} K {t}", fused, "is plain")
        alu(f"v_fmaak_{t}", f"{two} K", fused, "is plain")

alu("v_fma_legacy_f16", "f16 = f16 f16 f16", fused)
alu("v_mad_legacy_f16", "f16 = f16 f16 f16", _unfused, "flushes")
alu("v_div_fixup_legacy_f16", "f16 = f16 f16 f16", _fix_up_division)
alu("v_rcp_iflag_f32", "f32 = f32", np.reciprocal, "flushes")
alu("v_mul_legacy_f32", "f32 = f32 f32", _legacy_product)
alu("v_trig_preop_f64", "f64 = f64 u32", _part_of_two_over_pi)
