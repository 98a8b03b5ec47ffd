"""Decides which of the cases with an unusual scalar a correct kernel must pass."""

import math
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from kernmill_runtime.dtypes import DType

from ..errors import ProjectError
from .cases import Case
from .checks import WrongResultError
from .data import Array
from .reference import Change, Reference, TestCase

# A scalar may count iterations, so it grows no further once a case has taken this much.
_MAX_STEPS, _MAX_STEPS_PER_ELEMENT = 1 << 22, 1 << 10
_STAND_IN_SLOWDOWN = 64
# Where steps miss the work: the CPU time that a case may take beyond the scalar's first one.
_SLOW_SECONDS = 0.25
_ALWAYS_RUN = 8  # values up to this are quick
_MAX_CONDITION = 64
_NARROW_ERROR = 1e-4  # of the largest result; float32 stays far below this on a benign problem
_SCALAR_STEP = 2.0**-22

# Another variant finds a slow result in the reference's cache, and must not go further either.
_slow: weakref.WeakKeyDictionary[Reference, set[str]] = weakref.WeakKeyDictionary()


def _largest(dtype: DType) -> float:
    """The largest result for which a kernel's intermediate values should not overflow."""
    return float(2.0 ** min(-dtype.least_exponent, 60 if dtype.size < 8 else 500))


def _distance(first: Mapping[str, Array], second: Mapping[str, Array]) -> float:
    """The largest difference between two sets of results, relative to the largest result."""
    distances = [0.0]
    for name in first:
        one, other = first[name].astype(np.float64), second[name].astype(np.float64)
        with np.errstate(all="ignore"):
            differences = np.where(one == other, 0, np.abs(one - other))
            distances.append(differences.max(initial=0) / max(np.abs(one).max(initial=0), 1e-300))
    return float(np.max(np.nan_to_num(distances, nan=np.inf)))


class ScalarChecker:
    def __init__(
        self, reference: Reference, count_steps: Callable[[Case, int], int], is_stand_in: bool
    ) -> None:
        self._reference, self._count_steps = reference, count_steps
        self._max_steps = _MAX_STEPS // (_STAND_IN_SLOWDOWN if is_stand_in else 1)
        self._slow = _slow.setdefault(reference, set())
        self._first_seconds: dict[str, float] = {}
        self._previous: dict[tuple[str, bool], TestCase] = {}  # for each scalar and sign
        self._stopped: set[tuple[str, bool]] = set()
        self.timed_out: list[str] = []  # the first values that were left out by time

    def _results(
        self, test: TestCase, changed: Mapping[str, Any], change: Change
    ) -> Mapping[str, Array] | None:
        """The reference's results with other arguments, or None if it refuses them."""
        given = self._reference.expect(test).given
        test = test._replace(
            scope={**test.scope, **{n: v for n, v in changed.items() if n not in given}}
        )
        try:
            return self._reference.results(
                test, {n: changed.get(n, given[n]) for n in given}, change
            )
        except ProjectError:
            return None

    def _is_defined(self, test: TestCase) -> bool:
        """Whether the reference accepts the scalar, and gives results that fit their dtypes."""
        try:
            wanted = self._reference.expect(test).wanted
        except ProjectError:
            return False
        for name, array in wanted.items():
            dtype = test.dtype(name)
            if dtype.is_float:  # infinities may be meant, as in a mask
                if not (np.abs(array[~np.isinf(array)]) <= _largest(dtype)).all():
                    return False
            elif (
                array.size and not dtype.bounds[0] <= array.min() <= array.max() <= dtype.bounds[1]
            ):
                return False
        return True

    def _excuses(self, test: TestCase, name: str) -> Iterator[bool]:
        """Signs that a correct kernel may miss the reference at this value of the scalar."""
        given, wanted, *_ = self._reference.expect(test)
        floats = [each for each in wanted if test.dtype(each).is_float]

        def changes_results(
            changed: Mapping[str, Any], limit: float, change: Change = np.asarray
        ) -> bool:
            results = self._results(test, changed, change)
            return results is not None and _distance(wanted, results) > limit

        # The reference's own integers overflow.
        yield changes_results(
            {n: a.astype(np.int64) for n, a in given.items() if a.dtype.kind in "iu"}, 0
        )
        if not floats:
            return
        wanted = {each: wanted[each] for each in floats}
        # The reference's own formula overflows or cancels in float32.
        if all(test.dtype(each).size < 8 for each in floats):
            yield changes_results({}, _NARROW_ERROR, lambda array: array.astype(np.float32))
        # Rounding the scalar moves the results, as with a large angle. An index takes no fraction.
        value = test.scope[name]
        if test.dtype(name).is_float or changes_results({name: value + 0.25}, 0):
            yield changes_results({name: value * (1 + _SCALAR_STEP)}, _MAX_CONDITION * _SCALAR_STEP)

    def _has_too_many_steps(self, test: TestCase) -> bool:
        elements = sum(math.prod(test.scope[each.name].shape) for each in test.signature.tensors)
        limit = self._max_steps + _MAX_STEPS_PER_ELEMENT * elements
        return self._count_steps(test.case, limit) >= limit

    def _is_left_out(self, name: str, value: float) -> bool:
        side = name, value > 0
        if abs(value) <= _ALWAYS_RUN:
            return False
        previous = self._previous.pop(side, None)
        if previous and self._has_too_many_steps(previous):
            self._stopped.add(side)
        elif previous and previous.key() in self._slow:
            self._stopped.add(side)
            self.timed_out.append(f"{name}={value}")
        return side in self._stopped

    @property
    def note(self) -> str | None:
        values = " and ".join(self.timed_out)
        return (
            f"scalars from {values} on would take too long; limit them in `requires`"
            if values
            else None
        )

    def run(self, test: TestCase, check: Callable[[], object]) -> None:
        """Calls `check`, unless the reference rejects the value or a smaller one was slow."""
        name, value = test.case.scalar, test.case.values[test.case.scalar]
        if self._is_left_out(name, value):
            return
        started = time.process_time()
        try:
            if self._is_defined(test):
                check()
        except WrongResultError:
            if not any(self._excuses(test, name)):
                raise
        seconds = time.process_time() - started
        usual = self._first_seconds.setdefault(name, seconds)
        if abs(value) > _ALWAYS_RUN:
            self._previous[name, value > 0] = test
            if seconds > _SLOW_SECONDS + 3 * usual:
                self._slow.add(test.key())
