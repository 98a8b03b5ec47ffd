"""Decides whether a result is right."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from .cases import NORMAL, SPECIAL
from .data import Array
from .reference import Expectation, Reference, TestCase
from .tolerance import Allowance, summing_epsilon

_CHUNK = 1 << 22
_NUDGES_AT_A_JUMP = 16
_ROUNDINGS = 8
_BEYOND_THE_NUDGES = 2  # since a few draws do not find the farthest


def chunks(size: int) -> Iterator[slice]:
    """Keeps the temporaries of a huge tensor small."""
    return (slice(start, start + _CHUNK) for start in range(0, size, _CHUNK))


def same_bits(first: Array, second: Array) -> bool:
    bits = f"u{first.itemsize}"
    if not (first.flags.c_contiguous and second.flags.c_contiguous):
        return np.array_equal(first.view(bits), second.view(bits))
    left, right = (array.reshape(-1).view(bits) for array in (first, second))
    return all(np.array_equal(left[part], right[part]) for part in chunks(left.size))


def _wrong_integers(got: Array, wanted: Array) -> Array:
    if got.dtype.kind == "b":  # NumPy would take any poison for True
        return np.asarray(got.view(np.uint8) != wanted)
    # An integer reference may be wider, and then wraps as the kernel's arithmetic does.
    return np.asarray(got != (wanted if wanted.dtype.kind == "f" else wanted.astype(got.dtype)))


def _wrong_floats(got: Array, wanted: Array, allowance: Array) -> Array:
    """NaN equals only NaN, and an infinity only what rounds to it."""
    widened = got.astype(np.float64)
    wrong = ~(np.abs(widened - wanted) <= allowance)
    if wrong.any():
        wrong &= ~(np.isnan(widened) & np.isnan(wanted))
        for reach in (0, np.copysign(allowance, wanted)):
            wrong &= widened != (wanted + reach).astype(got.dtype).astype(np.float64)
    return np.asarray(wrong)


class Judge:
    """Judges one written tensor of one case."""

    def __init__(
        self,
        reference: Reference,
        question: TestCase,
        expectation: Expectation,
        name: str,
        tolerance: Mapping[str, float] | None,
    ) -> None:
        self._reference = reference
        self._question = question
        self._expectation = expectation
        self._name = name
        self._dtype = question.signature.arguments[name].dtype(question.types)
        self._tolerance = tolerance
        self.wanted = expectation.wanted[name]
        self.allowance = Allowance(question, name, expectation, tolerance)

    def _excuse_jumps(self, got: Array, wrong: Array) -> None:
        """Where the reference itself jumps under rounding, as `round(x / s)` does, either side
        of the jump is right. That is rare, so many such elements are a fault."""
        question, given = self._question, self._expectation.given
        dtypes = [question.signature.arguments[name].dtype(question.types) for name in given]
        if question.case.is_huge or not any(each.is_float for each in dtypes):
            return
        suspects = np.flatnonzero(wrong)
        if suspects.size > max(2, wrong.size // 1000):
            return
        if not self._dtype.is_float:  # a tie between indices must be broken as the reference does
            distances = got[suspects].astype(np.float64) - self.wanted.reshape(-1)[suspects]
            suspects = suspects[np.abs(distances) <= 1]
        size = _ROUNDINGS * summing_epsilon(question, self._dtype)
        allowance = self.allowance[:][suspects]
        for results in self._reference.nudged(question, given, size, _NUDGES_AT_A_JUMP):
            other = results[self._name].reshape(-1)[suspects]
            if self._dtype.is_float:
                is_number = np.isfinite(other)  # leaving a function's domain is no jump
                wrong[suspects] &= _wrong_floats(got[suspects], other, allowance) | ~is_number
            else:
                wrong[suspects] &= _wrong_integers(got[suspects], other)

    def _excuse_roundings(self, got: Array, wrong: Array) -> None:
        """A formula shows where it rounds, and so how far right arithmetic can move a result, also
        an integer. A result that no rounding reaches stays exact."""
        question, given, suspects = self._question, self._expectation.given, np.flatnonzero(wrong)
        longest = max((max(array.shape, default=1) for array in given.values()), default=1)
        epsilon = summing_epsilon(question, self._dtype) or np.finfo(np.float32).eps
        size = max(_ROUNDINGS, math.sqrt(longest)) * float(epsilon)
        wanted = self.wanted.reshape(-1)[suspects].astype(np.float64)
        reach = np.zeros(wanted.shape)
        for results in self._reference.nudged(question, given, size, _NUDGES_AT_A_JUMP, False):
            moved = np.abs(results[self._name].reshape(-1)[suspects] - wanted)
            reach = np.maximum(reach, np.where(np.isfinite(moved), moved, 0))
        distance = np.abs(got[suspects].astype(np.float64) - wanted)
        wrong[suspects] &= ~((reach > 0) & (distance <= _BEYOND_THE_NUDGES * reach))

    def wrong(self, result: Array) -> Array:
        """Marks the wrong elements."""
        got, wanted = result.reshape(-1), self.wanted.reshape(-1)
        wrong = np.empty(got.size, bool)
        with np.errstate(all="ignore"):
            for part in chunks(got.size):
                if not self._dtype.is_float:
                    wrong[part] = _wrong_integers(got[part], wanted[part])
                    continue
                wrong[part] = _wrong_floats(got[part], wanted[part], self.allowance[part])
                if self._question.case.data not in (NORMAL, SPECIAL):
                    # A plain reference can overflow on such data where a careful kernel does not.
                    wrong[part] &= np.isfinite(wanted[part])
            if wrong.any() and self._dtype.is_float and self._expectation.is_rough:
                self._expectation = self._reference.refine(self._question, self._expectation)
                self.allowance = Allowance(
                    self._question, self._name, self._expectation, self._tolerance
                )
                return self.wrong(result)
            if wrong.any() and not (self._tolerance is not None and self._dtype.is_float):
                self._excuse_jumps(got, wrong)
                if wrong.any() and self._reference.is_formula and not self._question.case.is_huge:
                    self._excuse_roundings(got, wrong)
        return wrong.reshape(result.shape)
