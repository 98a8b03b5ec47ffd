"""Computes how far each float of a correct kernel may lie from the reference's."""

import math
from collections.abc import Mapping

import numpy as np

from kernmill_runtime.dtypes import DTYPES, DType

from .cases import NORMAL
from .data import Array
from .reference import Expectation, TestCase

# Caps the sensitivity at a discontinuity of the reference, where it would allow any result.
_MAX_CONDITION = 1024
# With fewer inputs than this, a median says nothing of a kernel's scale.
_MIN_SAMPLES = 64
_MEDIAN_SAMPLES = 4096
_EXTREME_DATA_FACTOR = 4
_FLOAT32 = DTYPES["float32"]

Configured = Mapping[str, float] | None  # the config's atol and rtol


def _largest_epsilon(test: TestCase, dtype: DType) -> float:
    arguments = test.signature.arguments.values()
    inputs = [each.dtype(test.types) for each in arguments if each.role != "output"]
    return max((each.epsilon for each in (dtype, *inputs) if each.is_float), default=0)


def summing_epsilon(test: TestCase, dtype: DType) -> float:
    """The epsilon of the accumulator. Types narrower than float32 are summed in float32."""
    return min(_largest_epsilon(test, dtype), _FLOAT32.epsilon)


def _relative_error(test: TestCase, dtype: DType, terms: int) -> float:
    """The relative error that correct arithmetic may make, in any order of summation."""
    summing = summing_epsilon(test, dtype)
    # A narrow result may be computed in a narrow type, but in none coarser than bfloat16.
    narrow = min(_largest_epsilon(test, dtype), DTYPES["bfloat16"].epsilon)
    storing = narrow if dtype.size < _FLOAT32.size else summing
    # Rounding errors mostly cancel, until terms get too small for the running sum to notice.
    return (
        2 * storing
        + summing * (32 + 8 * math.sqrt(terms))
        + math.pow(min(summing * terms, 1), 1.5) / 16
    )


def _typical(magnitudes: Array) -> float:
    """The median magnitude, without zeros such as padding, which say nothing of the scale."""
    flat = magnitudes.reshape(-1)
    if flat.size > _MEDIAN_SAMPLES:  # at random, since a fixed step can keep to one column
        sample = flat[np.random.default_rng(0).integers(flat.size, size=_MEDIAN_SAMPLES)]
        is_sparse = np.count_nonzero(sample) < _MIN_SAMPLES
        flat = flat[np.flatnonzero(flat)] if is_sparse else sample
    nonzero = np.abs(flat[np.isfinite(flat) & (flat != 0)])
    middle = nonzero.size // 2
    return float(np.partition(nonzero, middle)[middle]) if nonzero.size else 0.0


class Tolerances:
    """The absolute error that each element may have. By default it grows with the element's size
    and its sensitivity, so that a sum whose terms cancel is measured against those terms."""

    def __init__(
        self, test: TestCase, name: str, expectation: Expectation, configured: Configured
    ) -> None:
        self._wanted = expectation.wanted[name].reshape(-1)
        self._sensitivity = expectation.sensitivity.get(name)
        self._configured = configured
        self._dtype = dtype = test.dtype(name)
        self._is_normal = test.case.data == NORMAL
        if not dtype.is_float:
            return
        inputs, outputs = expectation.given.values(), max(self._wanted.size, 1)
        terms = max((max(array.size // outputs, *array.shape, 1) for array in inputs), default=1)
        self._relative_error = _relative_error(test, dtype, terms)
        self._floor = _typical(self._wanted if self._sensitivity is None else self._sensitivity)
        # The error of a formula like 2 * sigmoid(2 * x) - 1 does not shrink with its result.
        if not self._is_normal or sum(array.size for array in inputs) < _MIN_SAMPLES:
            self._floor = max(self._floor, 1)
        if not self._is_normal:
            self._relative_error *= _EXTREME_DATA_FACTOR

    def __getitem__(self, part: slice) -> Array:
        """The tolerances for a slice of the flattened tensor."""
        wanted = self._wanted[part]
        if not self._dtype.is_float:
            return np.zeros(wanted.shape, np.int8)
        size = np.where(np.isfinite(wanted), np.abs(wanted), 0)
        if self._configured and self._is_normal:
            return np.asarray(self._configured["atol"] + self._configured["rtol"] * size)
        scale = size + self._floor
        if self._sensitivity is not None:
            scale += np.minimum(self._sensitivity.reshape(-1)[part], _MAX_CONDITION * scale)
        # A config's atol and rtol are meant for values near 1, so they are scaled here too.
        rate = self._relative_error + sum((self._configured or {}).values())
        return np.asarray(rate * scale + self._dtype.epsilon * size + self._dtype.smallest)
