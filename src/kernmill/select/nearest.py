"""Finds the nearest of many shapes, on a log scale."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..records.record import Shape

_ANOTHER_WORD = 0.5
_MOST_IN_A_LEAF = 8

Point = Sequence[float | str]


def _point(shape: Shape, names: Sequence[str]) -> Point:
    values = (shape.get(name, 1) for name in names)
    return [each if isinstance(each, str) else math.log1p(abs(each)) for each in values]


def _apart(one: float | str, other: float | str) -> float:
    if isinstance(one, str) or isinstance(other, str):
        return 0 if one == other else _ANOTHER_WORD
    return one - other


def _squared_distance(first: Point, second: Point) -> float:
    return sum([each**2 for each in map(_apart, first, second)])


def distance(first: Shape, second: Shape) -> float:
    """Squared. Another value of an option counts as a small step."""
    names = sorted({*first, *second})
    return _squared_distance(_point(first, names), _point(second, names))


class _Branch(NamedTuple):
    axis: int
    border: float
    below: "_Branch | list[int]"
    above: "_Branch | list[int]"


class NearestShapes:
    """A k-d tree. It finds what a comparison with every shape would, and of equals the first."""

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
        self._root = self._grow(list(range(len(self._points))))

    def _grow(self, places: list[int]) -> _Branch | list[int]:
        if len(places) <= _MOST_IN_A_LEAF or not self._numbers:
            return places

        def extent(axis: int) -> float:
            values = [*map(self._numbers[axis].__getitem__, places)]
            return max(values) - min(values)

        column = self._numbers[axis := max(self._numbers, key=extent)]
        places.sort(key=column.__getitem__)
        half = len(places) // 2
        below, above = self._grow(places[:half]), self._grow(places[half:])
        return _Branch(axis, column[places[half]], below, above)

    def nearest(self, shape: Shape) -> str:
        point, best = _point(shape, self._names), (math.inf, 0)
        waiting = [(0.0, self._root)]  # each with the least distance that its shapes can have
        while waiting:
            least, node = waiting.pop()
            if least > best[0]:
                continue
            if isinstance(node, _Branch):
                gap = _apart(point[node.axis], node.border)
                near, far = (node.below, node.above) if gap < 0 else (node.above, node.below)
                waiting += (gap**2, far), (least, near)
            else:
                best = min(best, *((_squared_distance(point, self._points[n]), n) for n in node))
        return self._texts[best[1]]
