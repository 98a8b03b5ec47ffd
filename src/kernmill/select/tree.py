"""Fits a decision tree over the sizes. Each leaf is an order in which to try the variants.

A shape that was drawn from a `spread` is only a sample of the shapes around it, and its winner may
have won by noise. So the sizes are first divided into regions, and a split is kept only if it gains
enough. Then more splits give each shape that the user named its own winner.

A call near a tuned shape may meet other guards than that shape did. A pattern is the set of shipped
variants that take a call. A leaf is scored on each tuned shape under every pattern that was seen,
and not only under the shape's own.
"""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .candidates import Candidate
from .generality import covers
from .timings import MIN_GAIN, Timings

_TOLERATED = 0.03  # the mean loss under other patterns, past which a leaf is split
_WEIGHT_OF_OTHER_PATTERNS = 0.3
_UNIT = 10**6  # losses are whole numbers, so that every machine adds them up to the same tree
_MAX_DEPTH = 64

Sums = Sequence[int]  # each variant's cost; then, pattern by pattern, each variant's weighted loss
Integers = NDArray[np.int64]
Rows = Mapping[str, Integers]  # the sums of each shape by itself


class _Split(NamedTuple):
    loss: int
    mixed_pairs: int  # the pairs of a named and a drawn shape that stay on one side
    narrowness: int  # of the gap between the shapes on its two sides
    position: int  # of its size among the features
    size: str
    below: float


class _Region(NamedTuple):
    shapes: Sequence[str]
    cost: float  # its loss, plus MIN_GAIN for each of its leaves
    division: "tuple[_Split, _Region, _Region] | None" = None


def _middle(low: float, high: float) -> float:
    """The midpoint on a log scale."""
    return math.ceil((low + high) / 2) if low <= 0 else max(math.isqrt(int(low * high)), low + 1)


def _narrowness(low: float, high: float) -> int:
    return -round(_UNIT * (1 if low <= 0 else math.log(high / low)))


def _matrix(rows: Rows) -> Integers:
    return np.array(list(rows.values()))


def _total(rows: Rows) -> Sums:
    return list(_matrix(rows).sum(axis=0).tolist())


def _node(split: _Split, small: Any, large: Any) -> Any:
    if small == large:
        return small
    return {"size": split.size, "below": split.below, "then": small, "else": large}


class _TreeFitter:
    def __init__(
        self,
        timings: Timings,
        shipped: Sequence[Candidate],
        features: Mapping[str, Mapping[str, int]],
    ) -> None:
        self._shipped, self._features, self._drawn = shipped, features, timings.drawn
        # The pattern of each shape, as indices into `shipped`.
        self._own = {
            shape: tuple(n for n, each in enumerate(shipped) if not timings.refuses(each, shape))
            for shape in timings.times
        }
        self._timings = timings
        self._outranks = functools.cache(self._is_faster)
        self._config_order = [*dict.fromkeys(each.implementation for each in shipped)]
        self._patterns = sorted(set(self._own.values()) - {()})
        self._costs = {
            shape: [round(_UNIT * math.log(timings.estimate(each, shape))) for each in shipped]
            for shape in timings.times
        }
        self.rows = {shape: self._row(shape) for shape in timings.times}

    def _regret(self, shape: str, pattern: Sequence[int], index: int) -> int:
        costs = self._costs[shape]
        return costs[index] - min(map(costs.__getitem__, pattern))

    def _row(self, shape: str) -> Integers:
        costs = self._costs[shape]
        row = costs.copy()
        for pattern in self._patterns:
            lowest = min(map(costs.__getitem__, pattern))
            weight = (pattern == self._own[shape]) + _WEIGHT_OF_OTHER_PATTERNS / len(self._patterns)
            row += [round(weight * (cost - lowest)) for cost in costs]
        return np.array(row, np.int64)

    def _first_choices(self, sums: Sums) -> Iterator[int]:
        """The variant that a leaf runs under each pattern."""
        return (min(pattern, key=sums.__getitem__) for pattern in self._patterns)

    def _losses(self, sums: Integers) -> Integers:
        """For each row of sums, the loss of a leaf that has them."""
        losses, every = np.zeros(len(sums), np.int64), np.arange(len(sums))
        for number, pattern in enumerate(map(np.array, self._patterns), 1):
            firsts = pattern[sums[:, pattern].argmin(axis=1)]
            losses += sums[every, number * len(self._shipped) + firsts]
        return losses

    def _serves_named_shapes(self, shapes: Iterable[str], sums: Sums) -> bool:
        named = [shape for shape in shapes if shape not in self._drawn]
        others = 0
        for pattern, first in zip(self._patterns, self._first_choices(sums), strict=True):
            for shape in named:
                regret = self._regret(shape, pattern, first)
                if regret and pattern == self._own[shape]:
                    return False
                others += regret
        return others <= _UNIT * _TOLERATED * len(named) * len(self._patterns)

    def _splits(self, rows: Rows) -> Iterator[_Split]:
        """The best split on each feature."""
        shapes, matrix = list(rows), _matrix(rows)
        is_named = np.array([shape not in self._drawn for shape in shapes])
        for position, (size, by_shape) in enumerate(self._features.items()):
            values = [by_shape[shape] for shape in shapes]  # which may not fit 64 bits
            order = sorted(range(len(shapes)), key=values.__getitem__)
            values.sort()
            counts = np.array([n for n in range(1, len(values)) if values[n - 1] < values[n]])
            if not counts.size:
                continue
            running, named = matrix[order].cumsum(axis=0), is_named[order].cumsum()
            smaller = running[counts - 1]
            losses = self._losses(smaller) + self._losses(running[-1] - smaller)
            counts = counts[losses == losses.min()]
            named_below, named_above = named[counts - 1], named[-1] - named[counts - 1]
            drawn_below, drawn_above = counts - named_below, len(rows) - counts - named_above
            mixed_pairs = named_below * drawn_below + named_above * drawn_above
            tied = counts[mixed_pairs == mixed_pairs.min()].tolist()
            narrowness, count = min((_narrowness(values[n - 1], values[n]), n) for n in tied)
            below = _middle(values[count - 1], values[count])
            yield _Split(
                int(losses.min()), int(mixed_pairs.min()), narrowness, position, size, below
            )

    def _is_faster(self, first: Candidate, second: Candidate) -> bool:
        """Whether the first was faster on every shape that both ran. If there is none, the config's
        order decides."""
        recorded = (self._timings.times[shape] for shape in self._timings.timed.get(first.id, ()))
        if shared := [times for times in recorded if second.id in times]:
            return all(times[first.id] < times[second.id] for times in shared)
        position = self._config_order.index
        return position(first.implementation) < position(second.implementation)

    def _order(self, shapes: Iterable[str], sums: Sums) -> list[int]:
        """Sorts the variants by cost, with one exception. A variant's cost on shapes that it
        refuses is only an estimate, which must not hand its calls to a fallback. So it moves ahead
        of those that it outranks, as long as no tuned shape gets another variant."""
        order = sorted(range(len(self._shipped)), key=sums.__getitem__)
        patterns = {self._own[shape] for shape in shapes} - {()}
        firsts = {pattern: min(pattern, key=order.index) for pattern in patterns}
        for index in order.copy():
            served = [order.index(first) for pattern, first in firsts.items() if index in pattern]
            for ahead in range(max(served, default=-1) + 1, order.index(index)):
                if self._outranks(self._shipped[index], self._shipped[order[ahead]]):
                    order.remove(index)
                    order.insert(ahead, index)
                    break
        return order

    def _leaf(self, shapes: Iterable[str], sums: Sums) -> list[str]:
        """Leaves out the variants that no call could reach."""
        kept: list[Candidate] = []
        for index in self._order(shapes, sums):
            if not any(covers(earlier, self._shipped[index]) for earlier in kept):
                kept.append(self._shipped[index])
        return [candidate.id for candidate in kept]

    def _sides(self, rows: Rows, split: _Split) -> tuple[Rows, Rows]:
        values = self._features[split.size]
        small = {shape: row for shape, row in rows.items() if values[shape] < split.below}
        return small, {shape: row for shape, row in rows.items() if shape not in small}

    def divide(self, rows: Rows, depth: int = 0) -> _Region:
        """Splits as far as it can, and undoes the splits that gain less than MIN_GAIN."""
        loss = int(self._losses(np.array([_total(rows)]))[0]) / _UNIT
        whole = _Region(list(rows), loss + MIN_GAIN)
        if loss <= MIN_GAIN or depth == _MAX_DEPTH or self._drawn.isdisjoint(rows):
            return whole
        if (split := min(self._splits(rows), default=None)) is None:
            return whole
        small, large = (self.divide(side, depth + 1) for side in self._sides(rows, split))
        divided = _Region(whole.shapes, small.cost + large.cost, (split, small, large))
        return divided if divided.cost < whole.cost else whole

    def _split_for_named_shapes(self, rows: Rows, depth: int = 0) -> Any:
        sums = _total(rows)
        if self._serves_named_shapes(rows, sums) or depth == _MAX_DEPTH:
            return self._leaf(rows, sums)
        if (split := min(self._splits(rows), default=None)) is None:
            return self._leaf(rows, sums)
        sides = self._sides(rows, split)
        return _node(split, *(self._split_for_named_shapes(side, depth + 1) for side in sides))

    def tree(self, region: _Region) -> Any:
        if region.division:
            split, small, large = region.division
            return _node(split, self.tree(small), self.tree(large))
        rows = {shape: self.rows[shape] for shape in region.shapes}
        # From here on, each drawn shape counts as the mean of its region.
        mean = np.array([round(total / len(rows)) for total in _total(rows)], np.int64)
        return self._split_for_named_shapes(
            rows | dict.fromkeys(self._drawn.intersection(rows), mean)
        )


def fit_tree(
    timings: Timings, shipped: Sequence[Candidate], features: Mapping[str, Mapping[str, int]]
) -> Any:
    """`features` gives, for each expression that it may split on, the value on each shape."""
    fitter = _TreeFitter(timings, shipped, features)
    return fitter.tree(fitter.divide(fitter.rows))
