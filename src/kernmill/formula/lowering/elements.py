"""One element of an array, as an expression of loads at offsets."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..language.graph import Node, axis, topological_order
from ..language.syntax import MisuseError
from ..sizes import ONE, ZERO, Shape, Size, product

MAX_ELEMENTS = 20_000
_MAX_RECURSION = 64  # of `Elements.of`, far below Python's recursion limit
Indices = tuple[Size, ...]


class Variable(NamedTuple):
    """A loop's index. Its name starts with @, which no size's does."""

    name: str
    extent: Size


Nest = tuple[Variable, ...]


@dataclass(frozen=True, eq=False)
class Element:
    """Like a `Node`, but scalar. A "load" has the detail (tensor, offset), and a "fold", which
    is a reduction, has (operation, nest)."""

    operation: str
    dtype: str
    operands: tuple["Element", ...]
    detail: Any
    variables: frozenset[str]  # that it depends on
    phase: int  # the length of the longest chain of folds that it depends on
    origin: Node


def variables_of(*sizes: Size) -> frozenset[str]:
    return frozenset(name for size in sizes for name in size.factors if name[0] == "@")


def row_major(shape: Shape, indices: Sequence[Size]) -> Size:
    return sum((index * product(shape[n + 1 :]) for n, index in enumerate(indices)), ZERO)


def loop_indices(shape: Shape, variables: Iterable[Variable]) -> Indices:
    """An index for each axis, from these loops. An axis of length 1 has no loop, and gets 0."""
    names = (variable.name for variable in variables)
    return tuple(ZERO if size == ONE else Size.of(next(names)) for size in shape)


def subexpressions(roots: Iterable[Element], into_folds: bool = True) -> list[Element]:
    return topological_order(
        roots, lambda e: e.operands if into_folds or e.operation != "fold" else ()
    )


def folds_in(*roots: Element) -> list[Element]:
    return [each for each in subexpressions(roots) if each.operation == "fold"]


def loads_in(*roots: Element) -> list[Element]:
    return [each for each in subexpressions(roots) if each.operation == "load"]


def contiguity_scores(accesses: Iterable[Size]) -> Counter[str]:
    """Scores each variable by how much would be contiguous if its loop were the innermost."""
    scores = Counter[str]()
    for offset in accesses:
        steps = {name: offset.coefficient(name).constant for name in sorted(variables_of(offset))}
        if near := {name: abs(step) for name, step in steps.items() if step}:
            scores[min(near, key=near.__getitem__)] += 8 ** len(steps)
    return scores


class _TooDeepError(Exception):
    """Its arguments are a node and indices, whose element must be made first."""


class Elements:
    """Makes elements, and shares equal ones. `special` may override the element of any node."""

    def __init__(self, special: Callable[["Elements", Node, Indices], Element | None]) -> None:
        self._special = special
        self._made: dict[tuple[Any, ...], Element] = {}
        self._found: dict[tuple[Node, Indices], Element] = {}
        self._nested = 0

    def make(
        self, operation: str, origin: Node, operands: Sequence[Element], detail: Any, *sizes: Size
    ) -> Element:
        """It depends on the variables in `sizes`, and unless it is a fold, on its operands'."""
        variables = variables_of(*sizes)
        owner = origin if operation == "fold" else None  # each may be fused or stored by itself
        if operation != "fold":
            variables = variables.union(*(each.variables for each in operands))
        key = operation, origin.dtype, tuple(operands), repr(detail), variables, owner
        if key not in self._made:
            if len(self._made) > MAX_ELEMENTS:
                raise MisuseError(f"it expands to more than {MAX_ELEMENTS:,} operations")
            phase = max((each.phase for each in operands), default=0) + (operation == "fold")
            self._made[key] = Element(*key[:3], detail, variables, phase, origin)
        return self._made[key]

    def load(self, origin: Node, tensor: str, offset: Size) -> Element:
        return self.make("load", origin, (), (tensor, offset), offset)

    def _find(self, node: Node, indices: Indices) -> Element:
        if (node, indices) not in self._found:
            if self._nested == _MAX_RECURSION:
                raise _TooDeepError(node, indices)
            self._nested += 1
            try:
                element = self._special(self, node, indices) or self.plain(node, indices)
            finally:
                self._nested -= 1
            self._found[node, indices] = element
        return self._found[node, indices]

    def of(self, node: Node, indices: Indices) -> Element:
        """The node's element at these indices. The outermost call takes a long chain in pieces."""
        if self._nested:
            return self._find(node, indices)
        waiting = [(node, indices)]
        while waiting:
            try:
                self._find(*waiting[-1])
                waiting.pop()
            except _TooDeepError as error:
                waiting.append(error.args)
        return self._found[node, indices]

    def plain(self, node: Node, indices: Indices) -> Element:
        if node.operation == "tensor":
            name, strides = node.detail
            return self.load(node, name, sum(map(Size.__mul__, indices, strides), ZERO))
        if node.operation == "view":
            own = {str(axis(number)): index for number, index in enumerate(indices)}
            return self.of(node.operands[0], tuple(each.substituted(own) for each in node.detail))
        operands = []
        for operand in node.operands:
            pairs = zip(operand.shape, indices[len(indices) - len(operand.shape) :], strict=True)
            operands.append(self.of(operand, tuple(ZERO if n == ONE else i for n, i in pairs)))
        return self.make(node.operation, node, operands, node.detail)
