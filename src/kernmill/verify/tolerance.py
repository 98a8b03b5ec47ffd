"""Computes how far each float of a correct kernel may lie from the reference's."""

import functools
import math
from typing import Any

import numpy as np

from kernmill_runtime.dtypes import DTYPES, DType
from kernmill_runtime.signature import Signature

from ..model.spec import Bounds
from . import data_kinds as kinds
from .data import Array
from .reference import Expectation, TestCase

# Caps the sensitivity at a discontinuity of the reference, where it would allow any result.
_MAX_CONDITION = 1024
# With fewer inputs than this, a median says nothing of a kernel's scale.
_MIN_SAMPLES = 64
_MEDIAN_SAMPLES = 4096
_EXTREME_DATA_FACTOR = 4
_LEAST_FLOOR = 1e-5  # smaller results may be what is left of terms that cancel
_FLOAT32 = DTYPES["float32"]

_FLOAT32_LEAST_NORMAL = 2.0**_FLOAT32.least_exponent
_INTEGER_ERROR = 0.1  # less than a missing term of 1, and than bfloat16's step above 16
# Equal terms are rounded alike, so the errors of their sum add up and do not cancel.
_REPEATING_KINDS = (
    *(kinds.ZERO, kinds.CONSTANT, kinds.PARTLY_ZERO, kinds.PARTLY_CONSTANT),
    *(kinds.OFFSET, kinds.TINY, kinds.SIGNS, kinds.SPARSE, kinds.PADDING),
)


def _float_types(test: TestCase, dtype: DType) -> list[DType]:
    """Those of the result, the inputs and the scalars. The coarsest is last."""
    return _floats_among(test.signature, dtype, *test.types.items())


@functools.lru_cache(maxsize=256)
def _floats_among(signature: Signature, dtype: DType, *types: tuple[str, str]) -> list[DType]:
    arguments = signature.arguments.values()
    inputs = [each.dtype(dict(types)) for each in arguments if each.role != "output"]
    floats = {each for each in (dtype, *inputs) if each.is_float}
    return sorted(floats, key=lambda each: each.epsilon)


def _largest_epsilon(test: TestCase, dtype: DType) -> float:
    return (_float_types(test, dtype) or [_FLOAT32])[-1].epsilon


def summing_epsilon(test: TestCase, dtype: DType, is_formula: bool) -> float:
    """The epsilon of the accumulator, which is float32 unless the result is float64. A formula
    computes in the types of its inputs, and so does a kernel whose result is an integer."""
    epsilon = dtype.epsilon if dtype.is_float and not is_formula else _largest_epsilon(test, dtype)
    return min(epsilon, _FLOAT32.epsilon)


def narrow_epsilon(test: TestCase, dtype: DType) -> float:
    """A narrow result may be computed in a narrow type, but in none coarser than bfloat16."""
    return min(_largest_epsilon(test, dtype), DTYPES["bfloat16"].epsilon)


def _relative_error(test: TestCase, dtype: DType, terms: int, summing: float) -> float:
    """The relative error that correct arithmetic may make, in any order of summation."""
    storing = narrow_epsilon(test, dtype) if dtype.size < _FLOAT32.size else summing
    # Rounding errors mostly cancel, until terms get too small for the running sum to notice.
    return (
        2 * storing
        + summing * (32 + 8 * math.sqrt(terms))
        + math.pow(min(summing * terms, 1), 1.5) / 16
    )


@functools.cache
def _fractions() -> Array:
    return np.random.default_rng(0).random(_MEDIAN_SAMPLES)


def _typical(magnitudes: Array) -> float:
    """The median magnitude, without zeros such as padding, which say nothing of the scale."""
    flat = magnitudes.reshape(-1)
    if flat.size > _MEDIAN_SAMPLES:  # at random, since a fixed step can keep to one column
        sample = flat[(_fractions() * flat.size).astype(np.intp)]
        is_sparse = np.count_nonzero(sample) < _MIN_SAMPLES
        flat = flat[np.flatnonzero(flat)] if is_sparse else sample
    nonzero = np.abs(flat[np.isfinite(flat) & (flat != 0)])
    middle = nonzero.size // 2
    return float(np.partition(nonzero, middle)[middle]) if nonzero.size else 0.0


class Tolerances:
    """The absolute error that each element may have. By default it grows with the element's size
    and its sensitivity, so that a sum whose terms cancel is measured against those terms."""

    def __init__(
        self,
        test: TestCase,
        name: str,
        expectation: Expectation,
        configured: Bounds | None,
        is_formula: bool,
        terms: int,
    ) -> None:
        """`terms` is the length of the longest sum."""
        self._wanted = wanted = expectation.wanted[name].reshape(-1)
        self._name, self._sensitivities = name, expectation.sensitivity
        self._configured = configured
        self._dtype = dtype = test.dtype(name)
        kind = test.case.data
        self._replaces_default = kind == kinds.NORMAL or not dtype.is_float
        if not dtype.is_float:
            return
        summing = summing_epsilon(test, dtype, is_formula)
        self._relative_error = _relative_error(test, dtype, terms, summing)
        is_narrow_sum = kind == kinds.POSITIVE and dtype.size < _FLOAT32.size
        if kind not in (kinds.NORMAL, kinds.SPARSE, kinds.OFFSET) and not is_narrow_sum:
            self._relative_error *= _EXTREME_DATA_FACTOR
        if kind in _REPEATING_KINDS:
            self._relative_error += summing * terms / 2
        # A config's atol and rtol are meant for values near 1, so they are scaled here too.
        self._relative_error += sum((configured or {}).values())
        # The error of a formula like 2 * sigmoid(2 * x) - 1 does not shrink with its result.
        is_relative = self._is_purely_relative(test, expectation)
        self._least_floor = 0 if is_relative else self._find_least_floor(test, expectation)
        self._is_integral = (
            kind == kinds.SIGNS and not configured and bool((wanted == np.rint(wanted)).all())
        )

    @functools.cached_property
    def _floor(self) -> float:
        return max(_typical(self._sensitivities.get(self._name, self._wanted)), self._least_floor)

    def _find_least_floor(self, test: TestCase, expectation: Expectation) -> float:
        """Usually 1. Tied values have an ordinary size, so results that are all small on many of
        them, as in the softmax of a long row, are small by design."""
        has_many = any(array.size >= kinds.LONG_AXIS for array in expectation.given.values())
        is_precise = _largest_epsilon(test, self._dtype) <= _FLOAT32.epsilon
        if test.case.data != kinds.TIED or not has_many or not is_precise or self._configured:
            return 1
        largest = float(np.abs(self._wanted[np.isfinite(self._wanted)]).max(initial=0))
        return largest if _LEAST_FLOOR < largest < 1 else 1

    def _is_purely_relative(self, test: TestCase, expectation: Expectation) -> bool:
        """Whether the tolerance may shrink with this case's results, with no least floor."""
        if sum(array.size for array in expectation.given.values()) < _MIN_SAMPLES:
            return False
        if test.case.data == kinds.TINY:  # products of tiny values underflow in float16
            types = _float_types(test, self._dtype)
            has_range = all(each.least_exponent <= _FLOAT32.least_exponent for each in types)
            return has_range and not self._configured
        return test.case.data == kinds.NORMAL or (
            test.case.data == kinds.SPARSE and not self._configured
        )

    def _allowed(self, size: Array, scale: Array) -> Array:
        dtype = self._dtype
        underflow = max(dtype.smallest, _FLOAT32_LEAST_NORMAL)  # GPUs may flush subnormals
        allowed = np.asarray(self._relative_error * scale + dtype.epsilon / 2 * size + underflow)
        if self._is_integral:  # no sum of integers that the dtype holds needs any rounding
            return np.where(size <= 2 / dtype.epsilon, np.minimum(allowed, _INTEGER_ERROR), allowed)
        return allowed

    def at_least(self, part: slice) -> Array:
        """A lower bound on the tolerances of finite floats, which needs no sensitivity."""
        if self._configured and self._replaces_default:
            return self[part]
        size = np.abs(self._wanted[part])
        return self._allowed(size, size + self._least_floor if self._least_floor else size)

    def __getitem__(self, part: Any) -> Array:
        """The tolerances for a slice of the flattened tensor, or for some of its indices."""
        wanted, dtype = self._wanted[part], self._dtype
        if not dtype.is_float and not self._configured:
            return np.zeros(wanted.shape, np.int8)
        size = np.where(np.isfinite(wanted), np.abs(wanted.astype(np.float64, copy=False)), 0)
        if self._configured and self._replaces_default:
            return np.asarray(self._configured["atol"] + self._configured["rtol"] * size)
        scale = size + self._floor
        if (sensitivity := self._sensitivities.get(self._name)) is not None:
            scale += np.minimum(sensitivity.reshape(-1)[part], _MAX_CONDITION * scale)
        return self._allowed(size, scale)
