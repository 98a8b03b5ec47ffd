"""A formula as a graph of whole arrays, each with a dtype and a symbolic shape."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from kernmill_runtime.dtypes import DTYPES

from ..operations import COMPARISONS, ROUNDINGS, converted, fold, is_narrow
from ..sizes import ONE, ZERO, Shape, Size, product
from .syntax import MisuseError

T = TypeVar("T")
_serials = itertools.count()
_ON_BOOLS = {"add": "bitwise_or", "maximum": "bitwise_or"}
_ON_BOOLS |= {"multiply": "bitwise_and", "minimum": "bitwise_and"}
_RIGHT_IDENTITY = {"multiply": 1, "divide": 1, "subtract": 0}
_NO_NEGATIVE_POWER = "an integer has no negative power; make the base a float, as in 2.0"
_MAX_UNROLLED_POWER = 16  # a power up to this is written as a product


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
    computed = (node for node in nodes if node.operands and node.operation != "view")
    return list(dict.fromkeys(product(node.shape) for node in computed if node not in terms))


def multiplications(graph: Graph) -> Size:
    """The number of multiplications in the graph's matrix products."""
    nodes = (node for node in ancestors(*graph.results.values()) if node in graph.products)
    return sum((product(node.operands[0].shape) for node in nodes), ZERO)


def topological_order(roots: Iterable[T], operands_of: Callable[[T], Sequence[T]]) -> list[T]:
    """Each node once, after its operands. It does not recurse, since chains can be long."""
    found: dict[T, None] = {}
    waiting = [(root, False) for root in roots][::-1]
    while waiting:
        node, has_operands = waiting.pop()
        if has_operands:
            found[node] = None
        elif node not in found:
            waiting.append((node, True))
            waiting += ((operand, False) for operand in reversed(operands_of(node)))
    return list(found)


def ancestors(*nodes: Node) -> list[Node]:
    """These nodes and all that they depend on, in the order of their creation."""
    found = topological_order(nodes, lambda node: node.operands)
    return sorted(found, key=lambda node: node.serial)


class GraphBuilder:
    """Creates nodes, with common subexpressions shared and constants folded."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[Any, ...], Node] = {}

    def node(
        self, operation: str, dtype: str, shape: Shape, *operands: Node, detail: Any = None
    ) -> Node:
        key = operation, dtype, shape, operands, repr(detail)  # which tells 0.0 from -0.0
        if key not in self._nodes:
            self._nodes[key] = Node(operation, dtype, shape, operands, detail)
        return self._nodes[key]

    def constant(self, number: float, dtype: str) -> Node:
        return self.node("constant", dtype, (), detail=converted(number, dtype))

    def view(self, node: Node, shape: Shape, indices: Sequence[Size]) -> Node:
        if shape == node.shape and list(indices) == [axis(n) for n in range(len(shape))]:
            return node
        return self.node("view", node.dtype, shape, node, detail=tuple(indices))

    def expanded(self, node: Node, shape: Shape) -> Node:
        own = enumerate(node.shape, len(shape) - len(node.shape))
        return self.view(node, shape, [ZERO if size == ONE else axis(n) for n, size in own])

    def cast(self, node: Node, dtype: str) -> Node:
        """Casts to and from narrow floats go through float32."""
        if node.dtype == dtype:
            return node
        if node.operation == "constant":
            return self.constant(node.detail, dtype)
        if dtype == "bool":
            zero = self.constant(0, node.dtype)
            return self.elementwise("not_equal", node.shape, node, zero)
        if node.operation == "where" and all(o.operation == "constant" for o in node.operands[1:]):
            choices = [self.cast(each, dtype) for each in node.operands[1:]]
            if not is_narrow(dtype):
                return self.elementwise("where", node.shape, node.operands[0], *choices)
        if (is_narrow(node.dtype) or is_narrow(dtype)) and "float32" not in (node.dtype, dtype):
            node = self.cast(node, "float32")
        return self.node("cast", dtype, node.shape, node)

    def _power(self, shape: Shape, base: Node, exponent: float) -> Node | None:
        one, is_float = self.constant(1, base.dtype), DTYPES[base.dtype].is_float
        if exponent < 0 and not is_float:
            raise MisuseError(_NO_NEGATIVE_POWER)
        if exponent < 0:
            positive = self._power(shape, base, -exponent)
            return positive and self.elementwise("divide", shape, one, positive)
        if exponent == 0.5:
            return self.elementwise("sqrt", shape, base)
        if exponent in (0, 1):
            return base if exponent else self.expanded(one, shape)
        if exponent not in range(_MAX_UNROLLED_POWER + 1):
            return None
        half, rest = (self._power(shape, base, n) for n in (exponent // 2, (exponent + 1) // 2))
        assert half and rest
        return self.elementwise("multiply", shape, half, rest)

    def _simplified(self, operation: str, shape: Shape, operands: Sequence[Node]) -> Node | None:
        first, last, dtype = operands[0], operands[-1], DTYPES[operands[-1].dtype]
        numbers: list[Any] = [
            each.detail if each.operation == "constant" else None for each in operands
        ]
        if operation == "where":
            return None if numbers[0] is None else operands[1 if numbers[0] else 2]
        if operation == "power" and last.operation == "negative" and not dtype.is_float:
            raise MisuseError(_NO_NEGATIVE_POWER)
        if operation == "power" and numbers[1] is not None:
            if written_out := self._power(shape, first, numbers[1]):
                return written_out
        elif None not in numbers and (number := fold(operation, *numbers)) is not None:
            return self.constant(number, "bool" if operation in COMPARISONS else dtype.name)
        if operation in _RIGHT_IDENTITY and numbers[-1] == _RIGHT_IDENTITY[operation]:
            return first
        if operation == "multiply" and numbers[0] == 1:
            return last
        is_no_op = operation == "absolute" and dtype.kind in ("uint", "bool")
        return first if is_no_op or (operation in ROUNDINGS and not dtype.is_float) else None

    def elementwise(self, operation: str, shape: Shape, *operands: Node) -> Node:
        """The operands must already have the dtype of the operation, and broadcast to `shape`."""
        dtype = operands[-1].dtype
        if simpler := self._simplified(operation, shape, operands):
            return self.expanded(simpler, shape)
        operation = _ON_BOOLS.get(operation, operation) if dtype == "bool" else operation
        return self.node(operation, "bool" if operation in COMPARISONS else dtype, shape, *operands)

    def reduced(self, operation: str, node: Node, count: int) -> Node:
        """Reduces the node over its last `count` axes."""
        kept, lengths = node.shape[: len(node.shape) - count], node.shape[len(node.shape) - count :]
        if all(length == ONE for length in lengths):
            return self.view(node, kept, [*map(axis, range(len(kept))), *[ZERO] * count])
        if node.dtype == "bool":
            operation = "maximum" if operation == "add" else operation
            return self.cast(self.reduced(operation, self.cast(node, "uint8"), count), "bool")
        return self.node("reduce", node.dtype, kept, node, detail=(operation, count))
