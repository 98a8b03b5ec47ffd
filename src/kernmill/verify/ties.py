"""Breaks the ties of the reference's sorts as the kernel did, where the reference leaves them open.

`np.argsort` and `np.argpartition` promise no order among equal keys, so a top-k has several right
answers. The reference runs again with a sort that prefers, among equal keys, what the kernel chose.
Only ties move, so a wrong or repeated index still differs. Other outputs follow the indices.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .data import Array, element_type
from .reference import Expectation, Reference, TestCase
from .tracing import Trace

ORDERING_FUNCTIONS = {
    *("argmax", "argmin", "stable argsort", "unstable argsort", "lexsort", "searchsorted"),
    *("sort", "partition", "median", "quantile", "percentile", "unique"),
}


class Preference(NamedTuple):
    """One way to read an output of the kernel as the order that it prefers."""

    chosen: Array  # indices along the sorted axis, or a mask of the keys that were selected
    is_reversed: bool  # the reference reads its sort backwards
    is_at_end: bool  # the reference takes the end of its sort
    key_type: Any  # the kernel's keys are rounded to this dtype, which may tie them

    def _ranks(self, keys: Array, axis: int, chosen: Array) -> Array | None:
        if chosen.dtype.kind == "b":
            return -1 * chosen.reshape(keys.shape) if chosen.size == keys.size else None
        length = keys.shape[axis]
        if chosen.size % (lines := keys.size // length):
            return None
        shape, count = list(keys.shape), chosen.size // lines
        shape[axis] = count
        indices = np.moveaxis(chosen.astype(np.int64).reshape(shape), axis, -1)
        ranks = np.full(keys.shape, -1 if self.is_at_end else count)
        positions = np.arange(count)
        np.put_along_axis(np.moveaxis(ranks, axis, -1), indices.clip(0, length - 1), positions, -1)
        return ranks

    def argsort(self) -> Callable[[Array, int], Array]:
        """The sort for one run. Once `chosen` is used up, later sorts keep the order of ties."""
        rows = iter(self.chosen.reshape(-1, *self.chosen.shape[-1:]))
        whole = iter([self.chosen])

        def argsort(keys: Array, axis: int) -> Array:
            is_one_row = keys.ndim == 1 < self.chosen.ndim and keys.size != self.chosen.size
            chosen = next(rows if is_one_row else whole, None)
            ranks = None if chosen is None or not keys.size else self._ranks(keys, axis, chosen)
            if ranks is None:
                return np.argsort(keys, axis, "stable")
            if keys.dtype.kind == "f" and self.key_type:
                rounded = keys.astype(self.key_type).astype(np.float64)
                keys = np.where(np.isfinite(rounded), rounded, keys)
            return np.asarray(np.lexsort((-ranks if self.is_reversed else ranks, keys), axis))

        return argsort


def _preferences(test: TestCase, results: Mapping[str, Array]) -> Iterator[Preference]:
    inputs = [test.dtype(t.name) for t in test.signature.tensors if t.role != "output"]
    floats = sorted((dtype for dtype in inputs if dtype.is_float), key=lambda dtype: dtype.epsilon)
    key_type = element_type(floats[0]) if floats and floats[0].size > 1 else None
    for result in results.values():
        readings = [result] if result.dtype.kind in "iu" else []
        ways = (False, False), (True, False), (False, True)
        for chosen, (is_reversed, is_at_end) in itertools.product(
            [*readings, np.asarray(result != 0)], ways
        ):
            yield Preference(chosen, is_reversed, is_at_end, key_type)


def follow_kernel(
    reference: Reference, test: TestCase, expectation: Expectation, results: Mapping[str, Array]
) -> tuple[Expectation, Preference | None]:
    """The right answer that is closest to the results, and the preference that gives it."""

    def differences(wanted: Mapping[str, Array], name: str) -> int:
        got = results[name]
        if test.dtype(name).is_float:
            return int(np.count_nonzero((got != 0) != (wanted[name] != 0)))
        return int(np.count_nonzero(got != wanted[name]))

    best: tuple[Expectation, Preference | None] = expectation, None
    fewest = sum(differences(expectation.wanted, name) for name in results)
    for preference in _preferences(test, results) if fewest else ():
        wanted = reference.traced(test, expectation.given, Trace(argsort=preference.argsort()))
        if wanted and (count := sum(differences(wanted, name) for name in results)) < fewest:
            best, fewest = (expectation._replace(wanted=wanted), preference), count
            if not count:
                break
    return best
