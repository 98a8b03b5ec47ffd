"""Describes how an array lies in memory by rules, so that no change can make it overlap itself.

For `T[m, n]` with n = 5, the rule `AxisRule(multiple=4, gap=1)` for m rounds the 5 elements of a
row up to 8 and adds 4: the strides are (12, 1).
"""

import math
from typing import Any, NamedTuple

from kernmill_runtime.expressions import MAX_LEADING_AXES
from kernmill_runtime.ranks import Shape
from kernmill_runtime.signature import Argument


class StridedArray(NamedTuple):
    """The array that holds a tensor, with its real leading axes."""

    name: str
    shape: Shape
    strides: Shape  # in elements

    @property
    def span(self) -> int:
        """The elements from its lowest address to its highest."""
        axes = zip(self.shape, self.strides, strict=True)
        return 0 if 0 in self.shape else 1 + sum((n - 1) * abs(stride) for n, stride in axes)

    @property
    def first(self) -> int:
        """The position in its span of the element whose indices are all 0."""
        axes = zip(self.shape, self.strides, strict=True)
        return 0 if 0 in self.shape else -sum((n - 1) * min(stride, 0) for n, stride in axes)

    @property
    def broadcast_axes(self) -> list[int]:
        return [axis for axis, n in enumerate(self.shape) if n > 1 and self.strides[axis] == 0]

    def __str__(self) -> str:
        return f"{self.name} of shape {self.shape} with strides {self.strides}"


class AxisRule(NamedTuple):
    """An axis steps over those inside it, rounded up to `multiple`, and `gap` multiples more."""

    multiple: int = 1
    gap: int = 0
    sign: int | None = None  # 1, -1 or 0; by default 1, or that of the leading axis inside it


class TensorRules(NamedTuple):
    """Axes count from the last one. After the first one come the outer leading axes."""

    order: tuple[int, ...]  # the tensor's own axes, from the innermost in memory
    axes: tuple[AxisRule, ...]

    def changed(self, axis: int, **changes: Any) -> "TensorRules":
        rules = [
            each._replace(**changes) if n == axis else each for n, each in enumerate(self.axes)
        ]
        return TensorRules(self.order, tuple(rules))

    def with_leading_gaps(self) -> "TensorRules":
        own, outer = self.axes[: len(self.order)], self.axes[len(self.order) :]
        return self._replace(axes=(*own, *(each._replace(gap=1) for each in outer)))

    def with_innermost(self, axis: int, place: int = 0) -> "TensorRules":
        """Moves an axis to a place in the order."""
        others = [each for each in self.order if each != axis]
        moved = [axis] if axis in self.order else []
        return self._replace(order=(*others[:place], *moved, *others[place:]))


def dense_rules(tensor: Argument) -> TensorRules:
    rank = len(tensor.shape or ())
    outer = MAX_LEADING_AXES - 1 if tensor.has_leading_axes else 0
    rules = TensorRules(tuple(range(rank)), (AxisRule(),) * (rank + outer))
    return rules.with_innermost(1) if tensor.is_transposed else rules


def strides_of(shape: Shape, rules: TensorRules) -> Shape:
    strides, span, rank = [0] * len(shape), 1, len(rules.order)
    for own in rules.order:
        sign = 1
        for axis in range(own, len(shape) if own == rank - 1 else own + 1):
            multiple, gap, chosen = rules.axes[axis]
            sign = sign if chosen is None else chosen
            step = (-(-span // multiple) + gap) * multiple
            strides[-1 - axis] = sign * step
            if sign and shape[-1 - axis] > 1:
                span = step * shape[-1 - axis]
    return tuple(strides)


def split_axis(length: int, count: int) -> Shape:
    """Axes whose lengths have this product. Only a length of 1 can do with none."""
    outer: list[int] = []
    for _ in range(count - 1):
        divisors = (n for n in range(2, math.isqrt(length) + 1) if length % n == 0)
        outer.append(next(divisors, 1))
        length //= outer[-1]
    return (*outer, length) if count or length != 1 else ()
