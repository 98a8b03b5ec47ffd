"""Turns a nest's axes into as few loops as its offsets allow, and spells those offsets."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..sizes import ZERO, Size, product
from .elements import Nest, Variable, along_memory


def _continues(outer: Variable, inner: Variable, offset: Size) -> bool:
    return offset.coefficient(outer.name) == offset.coefficient(inner.name) * inner.extent


def along_memory_last(nest: Nest, accesses: Sequence[Size]) -> Nest:
    votes = along_memory(accesses)
    return tuple(sorted(nest, key=lambda each: votes[each.name]))


class Span(NamedTuple):
    """The axes that one loop goes through, the outermost first."""

    name: str  # of its index
    axes: Nest

    @property
    def extent(self) -> Size:
        return product(each.extent for each in self.axes)

    def is_straight(self, offset: Size) -> bool:
        return all(
            _continues(*pair, offset) for pair in zip(self.axes, self.axes[1:], strict=False)
        )

    def digit(self, place: int, spell: Callable[[Size], str]) -> str:
        """One axis's index, from the loop's."""
        below = product(each.extent for each in self.axes[place + 1 :])
        text = f"{self.name} // {spell(below)}" if self.axes[place + 1 :] else self.name
        return f"{text} % {spell(self.axes[place].extent)}" if place else text


def runs(nest: Nest, accesses: Sequence[Size]) -> list[Nest]:
    """Neighbouring axes are one run if every access goes straight through them."""
    found: list[Nest] = []
    for variable in nest:
        if found and all(_continues(found[-1][-1], variable, each) for each in accesses):
            found[-1] += (variable,)
        else:
            found.append((variable,))
    return found


def linear(terms: Sequence[tuple[str, Size]], rest: Size) -> str:
    """Each index with its stride, in their order, and then the rest."""
    text = ""
    for index, stride in (term for term in terms if term[1] != ZERO):
        sign = "-" if all(number < 0 for _, number in stride.terms) else "+"
        stride = stride * -1 if sign == "-" else stride
        factor = str(stride) if len(stride.terms) == 1 else stride.bracketed
        text += f" {sign} {index}" + f" * {factor}" * (factor != "1")
    if rest != ZERO or not text:
        text += f" - {str(rest)[1:]}" if str(rest).startswith("-") else f" + {rest}"
    return text.removeprefix(" + ").strip()
