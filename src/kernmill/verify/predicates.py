"""Finds inputs for an output that is constant on random data, such as "all equal" or "is sorted".

It tries each structured kind of data, alone and with one element changed. Where one element
decides the result, that element is then put in many positions.
"""

import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from ..errors import ProjectError
from . import data_kinds as kinds
from .patterns import OUTLIERS
from .reference import Arrays, Reference, TestCase
from .special_values import handles_infinity, handles_nan

_KINDS = (
    *(kinds.EQUAL, kinds.ASCENDING, kinds.DESCENDING, kinds.POSITIVE, kinds.NEGATIVE),
    *(kinds.NORMAL, kinds.CONSTANT, kinds.ZERO, kinds.TINY, kinds.WIDE, kinds.LARGE, kinds.TIED),
)
_MAX_OUTLIERS = 4  # the combinations of a kind, an input and a change that get many positions
_MAX_OUTLIERS_PER_KIND = 2
_MAX_WALK = 300
_TAIL = 17


def _positions(shape: Sequence[int], is_thorough: bool) -> list[int]:
    """Flat indices: the ends, and then each index of each axis, or those at the edges of blocks."""
    size, longest = int(np.prod(shape)), max(shape, default=1)
    steps: Sequence[int] = ()
    if is_thorough:
        edges = [2**power + side for power in range(longest.bit_length()) for side in (-1, 0)]
        steps = range(longest) if longest <= _MAX_WALK else [*edges, *range(-_TAIL, 0)]
    walk = (
        int(np.ravel_multi_index(tuple(range(step, step + len(shape))), shape, "wrap"))
        for step in steps
        if shape
    )
    return list(dict.fromkeys([size - 1, 0, size // 2, max(size - 2, 0), *walk]))


def describe_constant(outputs: Collection[str]) -> str | None:
    if not outputs:
        return None
    return (
        f"the check is weak: the reference gave one constant for {', '.join(sorted(outputs))} "
        'on all data that was tried; add `data: "file.py:function"` with inputs that change it'
    )


class PredicateSearch:
    def __init__(self, reference: Reference, test: TestCase, is_thorough: bool) -> None:
        self._reference, self._test, self._is_thorough = reference, test, is_thorough
        self._usual = self._results(self._with(kinds.NORMAL)) or {}
        other = self._results(self._with(kinds.NORMAL), redraw=1) or {}
        # The outputs for which a kernel that returns one value would pass on random data.
        self.constant = [
            name
            for name, result in other.items()
            if name in self._usual
            and result.size
            and (result == result.flat[0]).all()
            and (result == self._usual[name]).all()
        ]
        self.moved: set[str] = set()  # those of them that other data has changed

    def _with(self, kind: str, outlier: tuple[str, int, str] | None = None) -> TestCase:
        return self._test._replace(case=self._test.case._replace(data=kind, outlier=outlier))

    def _results(self, test: TestCase, redraw: int = 0) -> Arrays | None:
        try:
            return self._reference.results(test, self._reference.inputs(test, redraw))
        except ProjectError:
            return None

    def _differs(self, results: Arrays | None, other: Arrays) -> bool:
        if results is None:
            return False
        moved = {name for name in self.constant if (results[name] != other[name]).any()}
        self.moved |= moved
        return bool(moved)

    def _deciding_outliers(self, kind: str, results: Arrays) -> Iterator[list[TestCase]]:
        """For each change of one element that alters the results, its cases at many positions."""
        test = self._test
        trace, changes = self._reference.trace(self._with(kinds.NORMAL)), [*OUTLIERS]
        changes += ["NaN"] if handles_nan(trace) else []
        changes += ["infinite"] if handles_infinity(trace) else []
        names = [t.name for t in test.signature.tensors if t.role != "output"]
        for change, name in itertools.product(changes, names):
            positions = _positions(test.scope[name].shape, self._is_thorough)
            tests = [self._with(kind, (name, index, change)) for index in positions]
            if any(self._differs(self._results(each), results) for each in tests[:4]):
                yield tests

    def tests(self) -> Iterator[TestCase]:
        remaining = _MAX_OUTLIERS
        for kind in _KINDS if self.constant else ():
            if (results := self._results(self._with(kind))) is None:
                continue
            if self._differs(results, self._usual):
                yield self._with(kind)
            count = min(remaining, _MAX_OUTLIERS_PER_KIND)
            for tests in itertools.islice(self._deciding_outliers(kind, results), count):
                remaining -= 1
                yield from tests
