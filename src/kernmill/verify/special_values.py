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

    def _special_positions(self) -> list[Array]:
        """Where each input of the output's shape has NaN or an infinity."""
        shape = self._test.scope[self._name].shape
        alike = (array for array in self._floats.values() if array.shape == shape)
        return [~np.isfinite(array.astype(np.float64)).reshape(-1) for array in alike]

    def _must_stay_nan(self) -> Array:
        """Marks the elements where the kernel must give NaN. A maximum over many elements may skip
        NaN, as `fmax` and GPUs do. If the reference has NaN wherever an input of the output's shape
        has it, only those places must have it, since that is enough for a caller to notice."""
        is_nan = np.isnan(self._wanted)
        is_reduced = any(array.size > is_nan.size for array in self._floats.values())
        if self._trace.called:
            trace = Trace(skips_nan=True, skips_nan_in_pairs=is_reduced)
            is_nan &= np.isnan(self._result(dict(self._given), trace))
        elif is_reduced and not self._reference.is_formula:  # it may be such a maximum
            return np.zeros_like(is_nan)
        alike = self._special_positions()
        kept = [own for own in alike if own.any() and np.isnan(self._wanted[own]).all()]
        return np.asarray(is_nan & np.any(kept, axis=0) if kept else is_nan)

    def _excused_on_infinity(self, got: Array, is_independent: Array, with_large: Array) -> Array:
        """`with_large` has the reference's results with large numbers in place of infinities."""
        wanted, dtype = self._wanted, self._test.dtype(self._name)
        has_nan = np.isnan(wanted).any()
        # Masking with -inf is well defined. With +inf too, intermediate results are often NaN.
        is_mixed = self._test.case.data == INFINITE and (has_nan or not dtype.is_float)
        is_binding = _same(wanted, with_large) & (is_independent | (not is_mixed))
        if not dtype.is_float:
            return ~is_binding
        saturated = min(_SATURATED, 2.0 ** (1 - dtype.least_exponent))
        is_acceptable = np.sign(wanted) * got >= saturated
        if not handles_infinity(self._trace):
            is_acceptable |= np.isnan(got)
        # If the reference gives no NaN at all, every finite result is binding.
        return np.where(
            np.isfinite(wanted), ~is_binding & has_nan, np.isnan(wanted) | is_acceptable
        )

    def excused(self, got: Array, differs_from: Callable[[Array], Array]) -> Array:
        """Marks the elements that pass although they differ from the reference's. `differs_from`
        marks where `got` is outside the tolerance of the array that it is given."""
        got, is_nan = got.astype(np.float64), self._test.case.data == NAN
        if is_nan and handles_nan(self._trace):
            return np.zeros(got.shape, bool)
        with_zero, with_large, with_negative = (
            self._with_numbers(each) for each in (0, _LARGE, -_LARGE)
        )
        is_independent = _same(with_zero, with_large) & _same(with_zero, with_negative)
        if is_nan:
            excused = np.where(is_independent, ~differs_from(with_zero), ~self._must_stay_nan())
        else:
            excused = self._excused_on_infinity(got, is_independent, with_large)
        # A kernel may multiply by 0 where the reference selects, or where np.interp skips a term.
        has_special_input = np.any(self._special_positions(), axis=0) | (
            "interp" in self._trace.called
        )
        return np.asarray(
            excused
            | (np.isnan(got) & has_special_input & is_independent & _same(with_zero, self._wanted))
        )
