"""Judges results on the NaN and infinities that inputs hold by default.

What a reference gives there often follows from its algebra, as 0 * inf does, and a right kernel
may differ. Running the reference again with numbers in their place shows which results are binding.
"""

from collections.abc import Callable

import numpy as np

from .data import Array
from .data_kinds import INFINITE, NAN
from .reference import Expectation, Reference, TestCase
from .ties import ORDERING_FUNCTIONS
from .tracing import Trace

_LARGE = 12345.678  # stands for infinity. It is not round, so its integer casts are not 0.
_SATURATED = 1e30
_NAN_TESTS = {"isnan", "isfinite", "fmax", "fmin"}
_INFINITY_TESTS = {"isinf", "isfinite", "isneginf", "isposinf"}


def handles_nan(trace: Trace) -> bool:
    """Whether the reference itself says what NaN in an input means, as `np.nansum` does."""
    return any(name in _NAN_TESTS or name.startswith("nan") for name in trace.called_on_inputs)


def handles_infinity(trace: Trace) -> bool:
    return bool(trace.called & _INFINITY_TESTS)


def is_defined_on_nan(test: TestCase, trace: Trace) -> bool:
    """NaN has no place in an order, and no value as an integer."""
    has_integers = any(test.dtype(tensor.name).is_integer for tensor in test.signature.written)
    return handles_nan(trace) or not (has_integers or trace.called & ORDERING_FUNCTIONS)


def _same(first: Array, second: Array) -> Array:
    return np.asarray(np.isclose(first, second, rtol=1e-9, atol=1e-12))


class SpecialValues:
    """Finds the elements of one output that may differ from the reference's."""

    def __init__(
        self, reference: Reference, test: TestCase, expectation: Expectation, name: str
    ) -> None:
        self._reference, self._test, self._name = reference, test, name
        self._given = expectation.given
        self._wanted = expectation.wanted[name].reshape(-1).astype(np.float64)
        self._floats = {n: a for n, a in self._given.items() if test.dtype(n).is_float}
        self._trace = reference.trace(test)

    def _result(self, given: dict[str, Array], trace: Trace | None) -> Array:
        results = self._reference.traced(self._test, given, trace)
        if results is None:
            return np.full(self._wanted.shape, np.nan)
        return results[self._name].reshape(-1).astype(np.float64)

    def _with_numbers(self, number: float) -> Array:
        """The results with `number` in place of NaN and +inf, and its negative for -inf."""
        replaced = {
            name: np.nan_to_num(array.astype(np.float64), nan=number, posinf=number, neginf=-number)
            for name, array in self._floats.items()
        }
        return self._result({**self._given, **replaced}, None)

    def _own_positions(self) -> list[Array]:
        """Where each input of the output's shape has NaN or an infinity."""
        shape = self._test.scope[self._name].shape
        alike = (array for array in self._floats.values() if array.shape == shape)
        return [~np.isfinite(array.astype(np.float64)).reshape(-1) for array in alike]

    def _must_stay_nan(self) -> Array:
        """A maximum over many elements may skip NaN, as `fmax` and GPUs do. If NaN stays where
        the input has it, it is visible, and the rest of its row may be anything."""
        is_nan = np.isnan(self._wanted)
        is_reduced = any(array.size > is_nan.size for array in self._floats.values())
        if self._trace.called:
            trace = Trace(skips_nan=True, skips_nan_in_pairs=is_reduced)
            is_nan &= np.isnan(self._result(dict(self._given), trace))
        elif is_reduced and not self._reference.is_formula:  # it may be such a maximum
            return np.zeros_like(is_nan)
        alike = self._own_positions()
        kept = [own for own in alike if own.any() and np.isnan(self._wanted[own]).all()]
        return np.asarray(is_nan & np.any(kept, axis=0) if kept else is_nan)

    def _free_on_infinity(self, got: Array, is_unrelated: Array, limit: Array) -> Array:
        wanted, dtype = self._wanted, self._test.dtype(self._name)
        has_nan = np.isnan(wanted).any()
        # A mask has a meaning, while +inf and -inf together often give NaN on the way.
        is_mixed = self._test.case.data == INFINITE and (has_nan or not dtype.is_float)
        is_binding = _same(wanted, limit) & (is_unrelated | (not is_mixed))
        if not dtype.is_float:
            return ~is_binding
        saturated = min(_SATURATED, 2.0 ** (1 - dtype.least_exponent))
        is_beyond = np.sign(wanted) * got >= saturated
        if not handles_infinity(self._trace):
            is_beyond |= np.isnan(got)
        # A reference without any NaN on this data defines all of it, as for a fully masked row.
        return np.where(np.isfinite(wanted), ~is_binding & has_nan, np.isnan(wanted) | is_beyond)

    def free(self, got: Array, differs_from: Callable[[Array], Array]) -> Array:
        """`differs_from` marks where `got` is outside the tolerance of other wanted values."""
        got, is_nan = got.astype(np.float64), self._test.case.data == NAN
        if is_nan and handles_nan(self._trace):
            return np.zeros(got.shape, bool)
        plain, limit, opposite = (self._with_numbers(each) for each in (0, _LARGE, -_LARGE))
        is_unrelated = _same(plain, limit) & _same(plain, opposite)
        if is_nan:
            free = np.where(is_unrelated, ~differs_from(plain), ~self._must_stay_nan())
        else:
            free = self._free_on_infinity(got, is_unrelated, limit)
        # A kernel may multiply by 0 where the reference selects, or where np.interp skips a term.
        is_own = np.any(self._own_positions(), axis=0) | ("interp" in self._trace.called)
        return np.asarray(
            free | (np.isnan(got) & is_own & is_unrelated & _same(plain, self._wanted))
        )
