"""A formula as a graph of whole arrays, each with a dtype and a symbolic shape."""

import itertools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..sizes import ZERO, Shape, Size, product

_serials = itertools.count()


def axis(number: int) -> Size:
    """The symbol for a view's own index along that axis."""
    return Size.of(f"#{number}")


@dataclass(frozen=True, eq=False)
class Node:
    """
    | operation            | detail                                                         |
    | "tensor"             | its name, and its strides                                      |
    | "scalar", "size"     | a scalar argument's name; a `Size`                             |
    | "constant"           | the number                                                     |
    | "view"               | the operand's indices, in terms of `axis`                      |
    | "reduce"             | the operation that combines, and how many last axes it removes |
    | any elementwise one  | nothing. Its operands broadcast to its shape.                  |
    """

    operation: str
    dtype: str
    shape: Shape
    operands: tuple["Node", ...] = ()
    detail: Any = None
    serial: int = field(default_factory=lambda: next(_serials))  # later than its operands'


class Graph(NamedTuple):
    results: dict[str, Node]  # cast to the outputs' dtypes
    names: dict[Node, str]  # the variable names in the formula
    products: dict[Node, tuple[Node, Node]]  # each reduction that `@` made, with its two matrices
    sizes: dict[str, Size]  # those that the config names
    conditions: list[str]  # on a call's sizes, under which the shapes agree


def temporaries(graph: Graph) -> list[Size]:
    """The number of elements of each temporary array that NumPy would allocate."""
    nodes = ancestors(*graph.results.values())
    terms = {node.operands[0] for node in graph.products}
    made = (
        node for node in nodes if node.operands and node.operation != "view" and node not in terms
    )
    return list(dict.fromkeys(product(node.shape) for node in made))


def multiplications(graph: Graph) -> Size:
    """The number of multiplications in the graph's matrix products."""
    nodes = (node for node in ancestors(*graph.results.values()) if node in graph.products)
    return sum((product(node.operands[0].shape) for node in nodes), ZERO)


def ancestors(*nodes: Node) -> list[Node]:
    """These nodes and all that they depend on, in topological order."""
    found, waiting = set(nodes), list(nodes)
    while waiting:
        unseen = set(waiting.pop().operands) - found
        found |= unseen
        waiting += unseen
    return sorted(found, key=lambda node: node.serial)
