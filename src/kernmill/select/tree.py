"""Fits a decision tree over the sizes. Each leaf is an order in which to try the variants.

A shape that was drawn from a spread only stands for its surroundings, and its winner may owe its
lead to noise. So sizes are first divided into regions, each of which has to pay its way. Then each
shape that the user named is given its winner, with as little as possible changed around it.

A call near a tuned shape may meet other guards than that shape did. So a leaf is judged on each
tuned shape under every pattern of refusals that was seen, and not only under the shape's own.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .candidates import Candidate
from .generality import covers
from .timings import PRICE, Timings

_TOLERATED = 0.03  # the mean loss under other patterns, past which a leaf is split
_WEIGHT_OF_OTHER_PATTERNS = 0.3
_UNIT = 10**6  # losses are whole numbers, so that every machine adds them up to the same tree
_MAX_DEPTH = 64

Sums = Sequence[int]  # each variant's cost; then, pattern by pattern, each variant's weighted loss
Integers = NDArray[np.int64]
Rows = Mapping[str, Integers]  # the sums of each shape by itself


class _Split(NamedTuple):
    loss: int
    mingling: int  # the pairs of a named and a drawn shape that stay on one side
    narrowness: int  # of the gap between the shapes on its two sides
    position: int  # of its size among the features
    size: str
    below: float


class _Region(NamedTuple):
    shapes: Sequence[str]
    cost: float  # its loss, and the price of its parts
    division: "tuple[_Split, _Region, _Region] | None" = None


def _middle(low: float, high: float) -> float:
    """On a log scale."""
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


class _Fit:
    def __init__(
        self,
        timings: Timings,
        shipped: Sequence[Candidate],
        features: Mapping[str, Mapping[str, int]],
    ) -> None:
        self._shipped, self._features, self._drawn = shipped, features, timings.drawn
        # A pattern is the places, among the shipped variants, of those that take a call.
        self._own = {
            shape: tuple(n for n, each in enumerate(shipped) if not timings.refuses(each, shape))
            for shape in timings.times
        }
        self._timings = timings
        self._listed = [*dict.fromkeys(each.implementation for each in shipped)]
        self._patterns = sorted(set(self._own.values()) - {()})
        self._costs = {
            shape: [round(_UNIT * math.log(timings.estimate(each, shape))) for each in shipped]
            for shape in timings.times
        }
        self.rows = {shape: self._row(shape) for shape in timings.times}

    def _regret(self, shape: str, pattern: Sequence[int], place: int) -> int:
        costs = self._costs[shape]
        return costs[place] - min(map(costs.__getitem__, pattern))

    def _row(self, shape: str) -> Integers:
        costs = self._costs[shape]
        row = costs.copy()
        for pattern in self._patterns:
            least = min(map(costs.__getitem__, pattern))
            weight = (pattern == self._own[shape]) + _WEIGHT_OF_OTHER_PATTERNS / len(self._patterns)
            row += [round(weight * (cost - least)) for cost in costs]
        return np.array(row, np.int64)

    def _firsts(self, sums: Sums) -> Iterator[int]:
        """The variant that a leaf runs under each pattern."""
        return (min(pattern, key=sums.__getitem__) for pattern in self._patterns)

    def _losses(self, sums: Integers) -> Integers:
        """For each row of sums, the loss of a leaf that has them."""
        losses, every = np.zeros(len(sums), np.int64), np.arange(len(sums))
        for number, pattern in enumerate(map(np.array, self._patterns), 1):
            firsts = pattern[sums[:, pattern].argmin(axis=1)]
            losses += sums[every, number * len(self._shipped) + firsts]
        return losses

    def _suits_the_named(self, shapes: Iterable[str], sums: Sums) -> bool:
        named = [shape for shape in shapes if shape not in self._drawn]
        others = 0
        for pattern, first in zip(self._patterns, self._firsts(sums), strict=True):
            for shape in named:
                regret = self._regret(shape, pattern, first)
                if regret and pattern == self._own[shape]:
                    return False
                others += regret
        return others <= _UNIT * _TOLERATED * len(named) * len(self._patterns)

    def _splits(self, rows: Rows) -> Iterator[_Split]:
        """For each feature, the best."""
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
            few, rest = named[counts - 1], named[-1] - named[counts - 1]
            mingling = few * (counts - few) + rest * (len(rows) - counts - rest)
            tied = counts[mingling == mingling.min()].tolist()
            narrowness, count = min((_narrowness(values[n - 1], values[n]), n) for n in tied)
            below = _middle(values[count - 1], values[count])
            yield _Split(int(losses.min()), int(mingling.min()), narrowness, position, size, below)

    def _outranks(self, first: Candidate, second: Candidate) -> bool:
        """It has won each time that they met. If they never did, the config's order decides."""
        if leads := self._timings.leads(first.id, second.id):
            return all(leads)
        return self._listed.index(first.implementation) < self._listed.index(second.implementation)

    def _order(self, shapes: Iterable[str], sums: Sums) -> list[int]:
        """By cost. But the cost of a variant on shapes that it refuses is a guess, which must not
        hand its calls to a fallback. So it passes those that it outranks, if no shape notices."""
        order = sorted(range(len(self._shipped)), key=sums.__getitem__)
        patterns = {self._own[shape] for shape in shapes} - {()}
        firsts = {pattern: min(pattern, key=order.index) for pattern in patterns}
        for place in order.copy():
            served = [order.index(first) for pattern, first in firsts.items() if place in pattern]
            for ahead in range(max(served, default=-1) + 1, order.index(place)):
                if self._outranks(self._shipped[place], self._shipped[order[ahead]]):
                    order.remove(place)
                    order.insert(ahead, place)
                    break
        return order

    def _leaf(self, shapes: Iterable[str], sums: Sums) -> list[str]:
        """Without the variants that no call could get to."""
        kept: list[Candidate] = []
        for place in self._order(shapes, sums):
            if not any(covers(earlier, self._shipped[place]) for earlier in kept):
                kept.append(self._shipped[place])
        return [candidate.id for candidate in kept]

    def _sides(self, rows: Rows, split: _Split) -> tuple[Rows, Rows]:
        values = self._features[split.size]
        small = {shape: row for shape, row in rows.items() if values[shape] < split.below}
        return small, {shape: row for shape, row in rows.items() if shape not in small}

    def divide(self, rows: Rows, depth: int = 0) -> _Region:
        """Splits as far as it can, and takes back the splits that gain less than their price."""
        loss = int(self._losses(np.array([_total(rows)]))[0]) / _UNIT
        whole = _Region(list(rows), loss + PRICE)
        if loss <= PRICE or depth == _MAX_DEPTH or self._drawn.isdisjoint(rows):
            return whole
        if (split := min(self._splits(rows), default=None)) is None:
            return whole
        small, large = (self.divide(side, depth + 1) for side in self._sides(rows, split))
        divided = _Region(whole.shapes, small.cost + large.cost, (split, small, large))
        return divided if divided.cost < whole.cost else whole

    def _serve_the_named(self, rows: Rows, depth: int = 0) -> Any:
        sums = _total(rows)
        if self._suits_the_named(rows, sums) or depth == _MAX_DEPTH:
            return self._leaf(rows, sums)
        if (split := min(self._splits(rows), default=None)) is None:
            return self._leaf(rows, sums)
        sides = self._sides(rows, split)
        return _node(split, *(self._serve_the_named(side, depth + 1) for side in sides))

    def tree(self, region: _Region) -> Any:
        if region.division:
            split, small, large = region.division
            return _node(split, self.tree(small), self.tree(large))
        rows = {shape: self.rows[shape] for shape in region.shapes}
        # From here on, a drawn shape wants what its region wants.
        mean = np.array([round(total / len(rows)) for total in _total(rows)], np.int64)
        return self._serve_the_named(rows | dict.fromkeys(self._drawn.intersection(rows), mean))


def fit_tree(
    timings: Timings, shipped: Sequence[Candidate], features: Mapping[str, Mapping[str, int]]
) -> Any:
    """`features` gives, for each expression that it may split on, the value on each shape."""
    fit = _Fit(timings, shipped, features)
    return fit.tree(fit.divide(fit.rows))
