"""Finds errors of about one rounding in narrow floats, which no single element shows."""

from collections.abc import Callable, Iterable

import numpy as np

from kernmill_runtime.dtypes import DType

from .data import Array, element_type

_SAMPLES = 8192
_MIN_DISTINCT = 64
_STANDARD_ERRORS = 5
_WELL_CONDITIONED = 4  # up to this ratio of sensitivity to value, a rounded factor errs as usual
_MAX_SHARE_OFF = 0.1
_MIN_SHARE_TRUNCATED = 0.98


def sample(size: int) -> Array | slice:
    return (
        slice(None) if size <= _SAMPLES else np.random.default_rng(0).integers(size, size=_SAMPLES)
    )


def nearest(values: Array, dtype: DType) -> Array:
    return values.astype(element_type(dtype)).astype(np.float64)


def spacing(values: Array, dtype: DType) -> Array:
    """The distance between the two values of `dtype` around each value."""
    exponents = np.maximum(np.frexp(values)[1] - 1, dtype.least_exponent)
    return np.asarray(np.ldexp(dtype.epsilon, exponents))


def _is_biased(errors: Array, sizes: Array, allowed: float) -> bool:
    bias = errors.sum() / sizes.sum()
    standard_error = np.linalg.norm(errors - bias * sizes) / sizes.sum()
    return bool(abs(bias) > allowed + _STANDARD_ERRORS * standard_error)


def is_misrounded_copy(got: Array, wanted: Array, inputs: Iterable[Array], dtype: DType) -> bool:
    """Whether the reference only moves its inputs' values or changes their signs, and the kernel
    often misses the nearest value. Rounding twice, by way of a wider type, misses it seldom."""
    rounded = nearest(wanted, dtype)
    is_usable = np.isfinite(rounded) & (abs(wanted) >= 2.0**dtype.least_exponent)
    magnitudes, is_off = abs(wanted[is_usable]), (got.astype(np.float64) != rounded)[is_usable]
    if np.unique(magnitudes[is_off]).size < _MIN_DISTINCT // 4 or is_off.mean() < _MAX_SHARE_OFF:
        return False
    # Few values of a narrow input are missing from it, so a computed result could be among them.
    wide = [
        abs(each.reshape(-1)) for each in inputs if each.dtype.kind == "f" and each.itemsize >= 4
    ]
    return bool(wide) and bool(np.isin(magnitudes, np.concatenate(wide, dtype=np.float64)).all())


def find_bias(
    got: Array, wanted: Array, sensitivity: Callable[[], Array], dtype: DType, allowed: float
) -> str | None:
    """Describes an error that the elements share. `allowed` is the mean relative error that a
    right kernel may have where its results are well conditioned."""
    got, rounded = got.astype(np.float64), nearest(wanted, dtype)
    is_usable = np.isfinite(got) & np.isfinite(rounded) & (abs(wanted) >= 2.0**dtype.least_exponent)
    if np.count_nonzero(is_usable & (got != rounded)) < _MIN_DISTINCT // 4:
        return None
    # Equal values have equal errors, so they count once.
    distinct = np.flatnonzero(is_usable)[np.unique(wanted[is_usable], return_index=True)[1]]
    if distinct.size < _MIN_DISTINCT:
        return None
    got, wanted, rounded = got[distinct], wanted[distinct], rounded[distinct]
    step = spacing(wanted, dtype)
    for direction, cut in {"towards zero": np.trunc, "down": np.floor, "up": np.ceil}.items():
        if np.mean(got == cut(wanted / step) * step) >= _MIN_SHARE_TRUNCATED:
            return f"is rounded {direction}, and not to the nearest {dtype.name}"
    if not (got / step % 2).any() and np.count_nonzero(rounded / step % 2) >= _MIN_DISTINCT // 4:
        return f"has fewer bits than {dtype.name} holds"
    errors, sizes = (got - rounded) * np.sign(wanted), abs(wanted)
    if not _is_biased(errors, sizes, allowed):
        return None
    condition = sensitivity()[distinct].sum() / sizes.sum()
    if not _is_biased(errors, sizes, allowed * max(1, condition / _WELL_CONDITIONED)):
        return None
    bias = float(errors.sum() / sizes.sum())
    return f"is on average {abs(bias):.2%} too {'large' if bias > 0 else 'small'}"
