"""How far a right kernel's float may lie from the reference's."""

import math
from collections.abc import Mapping

import numpy as np

from kernmill_runtime.dtypes import DTYPES, DType

from .cases import NORMAL
from .data import Array
from .reference import Expectation, TestCase

# Caps the sensitivity at a jump of the reference, where it would excuse any result.
_MAX_CONDITION = 1024
# With fewer inputs than this, a median says nothing of a kernel's scale.
_ENOUGH_ELEMENTS = 64
_LOOKED_AT = 4096  # elements, for a median
_SLACK_FOR_OTHER_DATA = 4
_SINGLE = DTYPES["float32"]


def _coarsest(question: TestCase, dtype: DType) -> float:
    arguments = question.signature.arguments.values()
    inputs = [each.dtype(question.types) for each in arguments if each.role != "output"]
    return max((each.epsilon for each in (dtype, *inputs) if each.is_float), default=0)


def summing_epsilon(question: TestCase, dtype: DType) -> float:
    """Narrow types are summed in float32."""
    return min(_coarsest(question, dtype), _SINGLE.epsilon)


def _rate(question: TestCase, dtype: DType, terms: int) -> float:
    """The relative error that right arithmetic may make, in any order of summation."""
    summing = summing_epsilon(question, dtype)
    # A narrow result may be computed in a narrow type, but in none coarser than bfloat16.
    narrow = min(_coarsest(question, dtype), DTYPES["bfloat16"].epsilon)
    storing = narrow if dtype.size < _SINGLE.size else summing
    # Rounding errors mostly cancel, until terms get too small for the running sum to notice.
    return (
        2 * storing
        + summing * (32 + 8 * math.sqrt(terms))
        + math.pow(min(summing * terms, 1), 1.5) / 16
    )


def _typical(magnitudes: Array) -> float:
    """Elements that no input reaches, as in a padding, say nothing of the others' scale."""
    flat = magnitudes.reshape(-1)
    if flat.size > _LOOKED_AT:  # at random, since a fixed step can keep to one column
        sample = flat[np.random.default_rng(0).integers(flat.size, size=_LOOKED_AT)]
        is_sparse = np.count_nonzero(sample) < _ENOUGH_ELEMENTS
        flat = flat[np.flatnonzero(flat)] if is_sparse else sample
    reached = np.abs(flat[np.isfinite(flat) & (flat != 0)])
    middle = reached.size // 2
    return float(np.partition(reached, middle)[middle]) if reached.size else 0.0


class Allowance:
    """The default scales with each element's sensitivity as well as its size, so that a sum
    whose terms cancel is judged by its terms."""

    def __init__(
        self,
        question: TestCase,
        name: str,
        expectation: Expectation,
        given: Mapping[str, float] | None,
    ) -> None:
        self._wanted = expectation.wanted[name].reshape(-1)
        self._sensitivity = expectation.sensitivity.get(name)
        self._given = given
        self._dtype = dtype = question.signature.arguments[name].dtype(question.types)
        self._is_normal = question.case.data == NORMAL
        if not dtype.is_float:
            return
        inputs, outputs = expectation.given.values(), max(self._wanted.size, 1)
        terms = max((max(array.size // outputs, *array.shape, 1) for array in inputs), default=1)
        self._rate = _rate(question, dtype, terms)
        self._floor = _typical(self._wanted if self._sensitivity is None else self._sensitivity)
        # Formulas such as 2 * sigmoid(2 * x) - 1 err by a part of 1, however small their result.
        if not self._is_normal or sum(array.size for array in inputs) < _ENOUGH_ELEMENTS:
            self._floor = max(self._floor, 1)
        if not self._is_normal:
            self._rate *= _SLACK_FOR_OTHER_DATA

    def __getitem__(self, part: slice) -> Array:
        """For a part of the flattened tensor."""
        wanted = self._wanted[part]
        if not self._dtype.is_float:
            return np.zeros(wanted.shape, np.int8)
        size = np.where(np.isfinite(wanted), np.abs(wanted), 0)
        if self._given and self._is_normal:
            return np.asarray(self._given["atol"] + self._given["rtol"] * size)
        scale = size + self._floor
        if self._sensitivity is not None:
            scale += np.minimum(self._sensitivity.reshape(-1)[part], _MAX_CONDITION * scale)
        # A config's figures are meant for values near 1, so here they scale as the default does.
        rate = self._rate + sum((self._given or {}).values())
        return np.asarray(rate * scale + self._dtype.epsilon * size + self._dtype.smallest)
