"""Estimates the length of the longest sum behind a result, which sets its rounding error.

Shapes cannot tell a softmax from an elementwise kernel. So a long axis counts only once the
reference has shown that one result depends on elements that lie far apart along it.
"""

import numpy as np

from kernmill_runtime.errors import KernmillError

from ..errors import ProjectError
from .data import Array
from .data_kinds import NORMAL
from .reference import Arrays, Expectation, Reference, TestCase

# Any axis may be summed over up to this length. It is prime, so that no reshape lines up with it.
_PERIOD = 1021
_SHORTENED = 4096


def least_terms(expectation: Expectation, name: str) -> int:
    """The estimate if no long axis is summed over, except those that the result lacks."""
    outputs = max(expectation.wanted[name].size, 1)
    lengths = (
        max(array.size // outputs, min(max(array.shape, default=1), _PERIOD), 1)
        for array in expectation.given.values()
    )
    return max(lengths, default=1)


def _shortened(test: TestCase) -> TestCase:
    """A huge case has no memory to spare. Its sizes keep their remainders."""
    scope = dict(test.scope)
    for name in test.signature.free_sizes:
        scope[name] = min(scope[name], _SHORTENED + scope[name] % _SHORTENED)
    test.signature.complete(scope)
    test.signature.check_requires(scope)
    return test._replace(scope=scope)


class _AxisProbe:
    """Floats are drawn anew, since zeros or extreme values can hide what a result depends on.
    Integers stay as the case has them, as they may choose the terms of each sum."""

    def __init__(self, reference: Reference, test: TestCase, name: str) -> None:
        test = (_shortened(test) if test.case.is_huge else test)._replace(views=None)
        normal = test._replace(case=test.case._replace(data=NORMAL, outlier=None), refills=())
        self._reference, self._test, self._name = reference, test, name
        floats = {n: a for n, a in reference.inputs(normal).items() if test.dtype(n).is_float}
        self._given, self._other = reference.inputs(test) | floats, reference.inputs(normal, 1)
        self._wanted = self._result(self._given)

    def _result(self, given: Arrays) -> Array:
        return self._reference.results(self._test, given)[self._name]

    def _moved(self, name: str, axis: int, quarter: int) -> Array:
        """Marks the results that depend on this quarter of each period along the axis."""
        changed = self._given[name].copy()
        chosen = np.arange(changed.shape[axis]) % _PERIOD * 4 // _PERIOD == quarter
        np.moveaxis(changed, axis, 0)[chosen] = np.moveaxis(self._other[name], axis, 0)[chosen]
        return np.asarray(self._result({**self._given, name: changed}) != self._wanted)

    def is_summed(self, name: str, axis: int) -> bool:
        if np.array_equal(self._given[name], self._other[name]):  # as from a fixed generator
            return True
        return bool((self._moved(name, axis, 0) & self._moved(name, axis, 2)).any())


def count_terms(reference: Reference, test: TestCase, expectation: Expectation, name: str) -> int:
    """It may run the reference several times. If that fails, every axis counts."""
    least, given = least_terms(expectation, name), expectation.given
    axes = [(n, each, axis) for each in given for axis, n in enumerate(given[each].shape)]
    if not (longer := sorted((axis for axis in axes if axis[0] > least), reverse=True)):
        return least
    try:
        probe = _AxisProbe(reference, test, name)
        return next((n for n, each, axis in longer if probe.is_summed(each, axis)), least)
    except (ProjectError, KernmillError):
        return int(longer[0][0])
