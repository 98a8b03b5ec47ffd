"""Excuses results that differ from the reference's only as its own rounding errors could make them.

The reference runs again with a random error in each intermediate result. That shows the error of a
float32 angle, both sides of a tie in `round(x / s)`, and the error of products that are rounded to
a narrow type before they are summed. An element that no rounding affects stays exact.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .data import Array, element_type
from .data_kinds import NORMAL, TIED
from .reference import Arrays, Expectation, Reference, TestCase
from .sum_lengths import least_terms
from .ties import ORDERING_FUNCTIONS, Preference
from .tolerance import narrow_epsilon, summing_epsilon
from .tracing import NarrowedTerms, Rounding, Trace, fits

_MAX_FRUITLESS_RUNS = 16  # in a row. Each run lands on the kernel's side of a tie half the time.
_MAX_RUNS = 64
_ROUNDINGS = 8
_MIN_LONG_SUM = 16

# Gets the kernel's result, another one, and indices. Marks those where the two differ.
Differs = Callable[[Array, Array, Array], Array]


class RoundingErrors:
    def __init__(
        self,
        reference: Reference,
        test: TestCase,
        expectation: Expectation,
        name: str,
        preference: Preference | None = None,
    ) -> None:
        self._reference, self._test, self._expectation = reference, test, expectation
        self._name, self._preference = name, preference
        self._dtype, self._given = test.dtype(name), expectation.given
        self._wanted = expectation.wanted[name].reshape(-1)
        self._floats = [test.dtype(each) for each in self._given if test.dtype(each).is_float]
        self._epsilon = summing_epsilon(test, self._dtype, reference.is_formula)
        self._called = reference.trace(test).called
        self._is_a_sum: bool | None = None

    def _rounding(self, rng: np.random.Generator, got: Array | None) -> Rounding:
        """The errors to apply. A kernel may round the terms of a sum to the dtype of a narrower
        input, unless `got` shows that it kept the sum itself in that dtype."""
        dtype, plain = self._dtype, Rounding(rng, self._epsilon)
        narrowest = max(self._floats, key=lambda each: each.epsilon, default=dtype)
        if got is None or dtype.size < 4 or not dtype.is_float or narrowest.size >= dtype.size:
            return plain
        if any(each.size == 8 for each in self._floats):  # its terms must keep their precision
            return plain
        if len(self._floats) > 1 and sum(each.size < 4 for each in self._floats) == 1:
            return plain  # its products have a float32 factor, which must keep its precision
        terms = element_type(narrowest)
        is_long = (
            min(least_terms(self._expectation, self._name), np.unique(got).size) >= _MIN_LONG_SUM
        )
        if is_long and fits(got, terms).all() and self._adds_terms(terms):
            return plain
        return Rounding(
            rng, self._epsilon, terms, min(narrowest.epsilon, narrow_epsilon(self._test, dtype))
        )

    def _adds_terms(self, narrow: Any) -> bool:
        """Whether the result is more than single terms, which would fit a narrow dtype anyway."""
        if self._is_a_sum is None:
            trace = Trace(NarrowedTerms(np.random.default_rng(0), 0, narrow))
            results = self._reference.traced(self._test, self._given, trace)
            self._is_a_sum = results is None or not fits(results[self._name], narrow).all()
        return self._is_a_sum

    def _runs(self, got: Array | None) -> Iterator[Arrays]:
        """The reference's results with errors in its intermediate values."""
        reference, test, given = self._reference, self._test, self._given
        rng = np.random.default_rng([test.case.seed, 2])
        if reference.is_formula:
            longest = max((max(array.shape, default=1) for array in given.values()), default=1)
            size = max(_ROUNDINGS, math.sqrt(longest)) * self._epsilon
            alike = Rounding(rng, size).alike
            for independent in reference.perturbed(test, given, size, _MAX_RUNS, False):
                yield independent
                if test.case.data != NORMAL:  # repeated values are rounded alike
                    yield reference.results(test, given, alike, changes_inputs=False)
            return
        for _ in range(_MAX_RUNS if self._called else 0):
            argsort = self._preference.argsort() if self._preference else None
            if results := reference.traced(test, given, Trace(self._rounding(rng, got), argsort)):
                yield results

    def is_exact(self) -> Array:
        """Marks the elements that the reference computes without any rounding."""
        for results in self._runs(None):
            return np.asarray(results[self._name].reshape(-1) == self._wanted)
        # Nothing was traced, so only values that were just moved are known to be exact.
        given = [array.reshape(-1).astype(np.float64) for array in self._given.values()]
        return np.isin(self._wanted, np.concatenate(given))

    def _excuse_intermediate_errors(self, got: Array, wrong: Array, differs: Differs) -> None:
        suspects = np.flatnonzero(wrong)
        low = high = self._wanted[suspects].astype(np.float64)
        is_index = not self._dtype.is_float and self._called & ORDERING_FUNCTIONS
        fruitless = 0
        for results in self._runs(got):
            other = results[self._name].reshape(-1)
            is_number = np.isfinite(values := other[suspects].astype(np.float64))
            remains = differs(got, other, suspects)
            if self._test.case.data == NORMAL:  # NaN from outside the domain is no excuse
                remains |= ~is_number
            elif self._dtype.is_float:
                remains &= is_number | np.isfinite(got[suspects].astype(np.float64))
            low = np.where(is_number, np.minimum(low, values), low)
            high = np.where(is_number, np.maximum(high, values), high)
            if not is_index:  # a few random errors do not find the worst case, so widen the range
                distance = np.abs(got[suspects].astype(np.float64) - (low + high) / 2)
                remains &= ~((high > low) & (distance <= high - low))
            wrong[suspects] = remains
            fruitless = fruitless + 1 if remains.all() else 0
            suspects, low, high = suspects[remains], low[remains], high[remains]
            if not suspects.size or fruitless == _MAX_FRUITLESS_RUNS:
                return

    def _excuse_jumps(self, got: Array, wrong: Array, differs: Differs) -> None:
        """Perturbs the inputs, to excuse elements at a discontinuity that tracing does not see.
        A traced reference has few of those, so if many elements are wrong, none is excused."""
        reference, suspects = self._reference, np.flatnonzero(wrong)
        is_traced = self._called or reference.is_formula or self._test.case.data == TIED
        if not self._floats or (is_traced and suspects.size > max(2, wrong.size // 1000)):
            return
        if self._called & ORDERING_FUNCTIONS:  # moving the inputs would break their ties
            return
        if not self._dtype.is_float:
            suspects = suspects[abs(got[suspects].astype(np.float64) - self._wanted[suspects]) <= 1]
        runs = reference.perturbed(self._test, self._given, _ROUNDINGS * self._epsilon, _MAX_RUNS)
        for results in itertools.islice(runs, _MAX_FRUITLESS_RUNS + suspects.size.bit_length()):
            other = results[self._name].reshape(-1)
            wrong[suspects] &= differs(got, other, suspects) | ~np.isfinite(other[suspects])
            if not wrong[suspects].any():
                return

    def excuse(self, got: Array, wrong: Array, differs: Differs) -> None:
        """Unmarks elements of `wrong`."""
        self._excuse_intermediate_errors(got, wrong, differs)
        if wrong.any():
            self._excuse_jumps(got, wrong, differs)
