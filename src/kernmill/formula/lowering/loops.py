"""Merges a nest's axes into as few loops as its offsets allow, and writes those offsets."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..sizes import ZERO, Size, product
from .elements import Nest, Variable, contiguity_scores


def _continues(outer: Variable, inner: Variable, offset: Size) -> bool:
    return offset.coefficient(outer.name) == offset.coefficient(inner.name) * inner.extent


def contiguous_last(nest: Nest, accesses: Sequence[Size]) -> Nest:
    scores = contiguity_scores(accesses)
    return tuple(sorted(nest, key=lambda each: scores[each.name]))


class Span(NamedTuple):
    """The axes that one loop goes through, the outermost first."""

    name: str  # of its index
    axes: Nest

    @property
    def extent(self) -> Size:
        return product(each.extent for each in self.axes)

    def is_linear(self, offset: Size) -> bool:
        return all(
            _continues(*pair, offset) for pair in zip(self.axes, self.axes[1:], strict=False)
        )

    def digit(self, place: int, spell: Callable[[Size], str]) -> str:
        """The expression for one axis's index, from the loop's index."""
        below = product(each.extent for each in self.axes[place + 1 :])
        text = f"{self.name} // {spell(below)}" if self.axes[place + 1 :] else self.name
        return f"{text} % {spell(self.axes[place].extent)}" if place else text


def runs(nest: Nest, accesses: Sequence[Size]) -> list[Nest]:
    """Groups neighbouring axes that can be one loop, because every access is linear across them."""
    found: list[Nest] = []
    for variable in nest:
        if found and all(_continues(found[-1][-1], variable, each) for each in accesses):
            found[-1] += (variable,)
        else:
            found.append((variable,))
    return found


def linear(terms: Sequence[tuple[str, Size]], rest: Size) -> str:
    """The text of an offset: each index times its stride, in order, plus `rest`."""
    text = ""
    for index, stride in (term for term in terms if term[1] != ZERO):
        sign = "-" if all(number < 0 for _, number in stride.terms) else "+"
        stride = stride * -1 if sign == "-" else stride
        factor = str(stride) if len(stride.terms) == 1 else stride.bracketed
        text += f" {sign} {index}" if factor == "1" else f" {sign} {index} * {factor}"
    if rest != ZERO or not text:
        text += f" - {str(rest)[1:]}" if str(rest).startswith("-") else f" + {rest}"
    return text.removeprefix(" + ").strip()
