"""Finds the nearest of many shapes, on a log scale."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..records.record import Shape

_OTHER_OPTION_DISTANCE = 0.5
_LEAF_SIZE = 8

Point = Sequence[float | str]


def _point(shape: Shape, names: Sequence[str]) -> Point:
    values = (shape.get(name, 1) for name in names)
    return [each if isinstance(each, str) else math.log1p(abs(each)) for each in values]


def _difference(one: float | str, other: float | str) -> float:
    if isinstance(one, str) or isinstance(other, str):
        return 0 if one == other else _OTHER_OPTION_DISTANCE
    return one - other


def _squared_distance(first: Point, second: Point) -> float:
    return sum([each**2 for each in map(_difference, first, second)])


def distance(first: Shape, second: Shape) -> float:
    """The squared distance. A different value of an option counts as a small step."""
    names = sorted({*first, *second})
    return _squared_distance(_point(first, names), _point(second, names))


class _Branch(NamedTuple):
    axis: int
    threshold: float
    below: "_Branch | list[int]"
    above: "_Branch | list[int]"


class NearestShapes:
    """A k-d tree. It finds the same shape as a linear search, also where there is a tie."""

    def __init__(self, shapes: Mapping[str, Shape], names: Sequence[str]) -> None:
        """`names` are sorted, and include those of every shape that will be asked about."""
        self._texts, self._names = list(shapes), names
        self._points = [_point(shape, names) for shape in shapes.values()]
        columns = enumerate(zip(*self._points, strict=True))
        self._numbers = {
            axis: [*map(float, column)]
            for axis, column in columns
            if not any(isinstance(each, str) for each in column)
        }
        self._root = self._build(list(range(len(self._points))))

    def _build(self, indices: list[int]) -> _Branch | list[int]:
        if len(indices) <= _LEAF_SIZE or not self._numbers:
            return indices

        def extent(axis: int) -> float:
            values = [*map(self._numbers[axis].__getitem__, indices)]
            return max(values) - min(values)

        column = self._numbers[axis := max(self._numbers, key=extent)]
        indices.sort(key=column.__getitem__)
        half = len(indices) // 2
        below, above = self._build(indices[:half]), self._build(indices[half:])
        return _Branch(axis, column[indices[half]], below, above)

    def nearest(self, shape: Shape) -> str:
        point, best = _point(shape, self._names), (math.inf, 0)
        stack = [(0.0, self._root)]  # nodes, each with a lower bound on its distance
        while stack:
            lower_bound, node = stack.pop()
            if lower_bound > best[0]:
                continue
            if isinstance(node, _Branch):
                gap = _difference(point[node.axis], node.threshold)
                near, far = (node.below, node.above) if gap < 0 else (node.above, node.below)
                stack += (gap**2, far), (lower_bound, near)
            else:
                best = min(best, *((_squared_distance(point, self._points[n]), n) for n in node))
        return self._texts[best[1]]
