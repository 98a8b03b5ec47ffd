"""Fits a decision tree over the sizes. Each leaf is an order in which to try the variants.

A call near a tuned shape may meet other guards than that shape did. So a leaf is judged on each
tuned shape under every pattern of refusals that was seen, and not only under the shape's own.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .candidates import Candidate
from .generality import covers
from .timings import Timings

_TOLERATED = 0.03  # the mean loss under other patterns, past which a leaf is split
_WEIGHT_OF_OTHER_PATTERNS = 0.3
_DIGITS = 9  # so that the last bit of a logarithm never decides a tie


class _Split(NamedTuple):
    loss: float
    narrowness: float  # of the gap between the shapes on its two sides
    position: int  # of its size among the features
    size: str
    below: float


def _between(low: float, high: float) -> tuple[float, float]:
    """The middle on a log scale, and the width of the gap."""
    if low <= 0:
        return math.ceil((low + high) / 2), 1
    return max(math.isqrt(int(low * high)), low + 1), math.log(high / low)


class _Fit:
    def __init__(
        self,
        timings: Timings,
        shipped: Sequence[Candidate],
        features: Mapping[str, Mapping[str, int]],
    ) -> None:
        self._shipped = {candidate.id: candidate for candidate in shipped}
        self._features = features
        self._own = {s: names & self._shipped.keys() for s, names in timings.refusing.items()}
        self._patterns = sorted({frozenset(names) for names in self._own.values()}, key=sorted)
        self._costs = {
            shape: {name: math.log(timings.estimate(name, shape)) for name in self._shipped}
            for shape in timings.times
        }

    def _order(self, shapes: Sequence[str]) -> list[str]:
        def total(name: str) -> float:
            return round(math.fsum(self._costs[shape][name] for shape in shapes), _DIGITS)

        return sorted(self._shipped, key=total)

    def _losses(self, shapes: Sequence[str]) -> tuple[float, float]:
        """Summed over the shapes: under their own patterns, and on average under all."""
        order, own, others = self._order(shapes), 0.0, 0.0
        for pattern in self._patterns:
            if left := [name for name in order if name not in pattern]:
                for shape in shapes:
                    costs = self._costs[shape]
                    loss = costs[left[0]] - min(map(costs.__getitem__, left))
                    own += loss * (pattern == self._own[shape])
                    others += loss / len(self._patterns)
        return own, others

    def _loss(self, shapes: Sequence[str]) -> float:
        own, others = self._losses(shapes)
        return own + _WEIGHT_OF_OTHER_PATTERNS * others

    def _sides(self, shapes: Sequence[str], size: str, below: float) -> tuple[list[str], list[str]]:
        small = [shape for shape in shapes if self._features[size][shape] < below]
        return small, [shape for shape in shapes if shape not in small]

    def _splits(self, shapes: Sequence[str]) -> Iterator[_Split]:
        for position, (size, values) in enumerate(self._features.items()):
            for low, high in itertools.pairwise(sorted({values[shape] for shape in shapes})):
                below, width = _between(low, high)
                loss = sum(map(self._loss, self._sides(shapes, size, below)))
                yield _Split(round(loss, _DIGITS), round(-width, _DIGITS), position, size, below)

    def _leaf(self, shapes: Sequence[str]) -> list[str]:
        """Without the variants that no call could get to."""
        kept: list[Candidate] = []
        for candidate in map(self._shipped.__getitem__, self._order(shapes)):
            if not any(covers(earlier, candidate) for earlier in kept):
                kept.append(candidate)
        return [candidate.id for candidate in kept]

    def grow(self, shapes: Sequence[str]) -> Any:
        own, others = self._losses(shapes)
        is_good = own < 10**-_DIGITS and others <= _TOLERATED * len(shapes)
        if is_good or (split := min(self._splits(shapes), default=None)) is None:
            return self._leaf(shapes)
        small, large = map(self.grow, self._sides(shapes, split.size, split.below))
        if small == large:
            return small
        return {"size": split.size, "below": split.below, "then": small, "else": large}


def fit_tree(
    timings: Timings, shipped: Sequence[Candidate], features: Mapping[str, Mapping[str, int]]
) -> Any:
    """`features` gives, for each expression that it may split on, the value on each shape."""
    return _Fit(timings, shipped, features).grow(list(timings.times))
