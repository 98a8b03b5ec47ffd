"""A graph of operations on numbers, in which equal subexpressions are one node.

No operation has side effects or raises. One that Python would refuse gives the value ERROR, which
spreads to all that is computed from it, except from the branch that a SELECT does not take. So
evaluating both branches gives what Python's lazy `if`, `and`, `or` and `let` give.
"""

import enum
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..dtypes import DType
from ..errors import ExpressionError
from ..expressions import parse

Node = int  # its operands have lower numbers

ERROR, UNKNOWN = 0, 1  # UNKNOWN stands for a value that only Python can compute


class Op(enum.IntEnum):
    """As `enum km_op` in engine/operations.h."""

    ADD = 0
    SUBTRACT = enum.auto()
    MULTIPLY = enum.auto()
    DIVIDE = enum.auto()
    FLOOR_DIVIDE = enum.auto()
    CEIL_DIVIDE = enum.auto()
    MODULO = enum.auto()
    POWER = enum.auto()
    LESS = enum.auto()
    LESS_EQUAL = enum.auto()
    EQUAL = enum.auto()
    SHIFT_LEFT = enum.auto()
    SHIFT_RIGHT = enum.auto()
    AND = enum.auto()
    OR = enum.auto()
    XOR = enum.auto()
    GCD = enum.auto()
    NEGATE = enum.auto()
    CEIL = enum.auto()
    BIT_LENGTH = enum.auto()  # of an integer that is not negative
    CONVERT = enum.auto()  # a cast; the second operand is a `number_format`
    ENCODE = enum.auto()  # the bits of a cast to a float type
    SELECT = enum.auto()


# Constants are folded by the evaluator that Python's dispatch uses.
_TEXTS = {
    Op.ADD: "a + b", Op.SUBTRACT: "a - b", Op.MULTIPLY: "a * b", Op.DIVIDE: "a / b",
    Op.FLOOR_DIVIDE: "a // b", Op.CEIL_DIVIDE: "cdiv(a, b)", Op.MODULO: "a % b", Op.POWER: "a ** b",
    Op.LESS: "a < b", Op.LESS_EQUAL: "a <= b", Op.EQUAL: "a == b", Op.SHIFT_LEFT: "a << b",
    Op.SHIFT_RIGHT: "a >> b", Op.AND: "a & b", Op.OR: "a | b", Op.XOR: "a ^ b",
    Op.GCD: "gcd(a, b)", Op.NEGATE: "-a",
}  # fmt: skip
_COMMUTATIVE = {Op.ADD, Op.MULTIPLY, Op.EQUAL, Op.AND, Op.OR, Op.XOR}
_MAY_GIVE_FLOATS = {Op.DIVIDE, Op.POWER, Op.CONVERT}
_GIVE_FLOATS_FOR_FLOATS = {
    Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.FLOOR_DIVIDE, Op.CEIL_DIVIDE, Op.MODULO, Op.NEGATE,
}  # fmt: skip
# The second operand with which an operation leaves an integer as it is.
_NEUTRAL = {Op.ADD: 0, Op.SUBTRACT: 0, Op.MULTIPLY: 1, Op.FLOOR_DIVIDE: 1, Op.CEIL_DIVIDE: 1}


def number_format(dtype: DType) -> int:
    """As `km_format` in engine/numbers.h reads it."""
    bits = 1 if dtype.kind == "bool" else dtype.bits
    return bits | dtype.fraction_bits << 8 | dtype.has_infinity << 16 | (dtype.kind == "int") << 17


class Operation(NamedTuple):
    op: Op
    operands: tuple[Node, ...]


class Graph:
    def __init__(self) -> None:
        self.constants: dict[Node, int | float] = {}
        self.inputs: dict[Node, int] = {}  # the register of each
        self.operations: dict[Node, Operation] = {}
        self._nodes: dict[Any, Node] = {"error": ERROR, "unknown": UNKNOWN}
        self._results: dict[tuple[Op, Node, Node], Node] = {}
        self._integers = {ERROR, UNKNOWN}  # the nodes that are never floats
        self.zero, self.one = self.constant(0), self.constant(1)

    def _node(self, key: Any, is_integer: bool) -> Node:
        node = self._nodes.setdefault(key, len(self._nodes))
        if is_integer:
            self._integers.add(node)
        return node

    def constant(self, value: float) -> Node:
        if isinstance(value, float):
            node = self._node((value.hex(), math.copysign(1, value)), False)
        else:
            node = self._node(value := int(value), True)
        self.constants[node] = value
        return node

    def input(self, register: int, is_integer: bool = True) -> Node:
        node = self._node(("input", register), is_integer)
        self.inputs[node] = register
        return node

    def _operation(self, op: Op, operands: tuple[Node, ...], is_integer: bool) -> Node:
        node = self._node(operation := Operation(op, operands), is_integer)
        self.operations[node] = operation
        return node

    def apply(self, op: Op, a: Node, b: Node | None = None) -> Node:
        key = (op, a, a if b is None else b)
        if key not in self._results:
            self._results[key] = self._simplified(*key)
        return self._results[key]

    def _simplified(self, op: Op, a: Node, b: Node) -> Node:
        constants = self.constants
        if min(a, b) <= UNKNOWN:
            return min(a, b)
        if a in constants and b in constants and op in _TEXTS:
            try:
                return self.constant(parse(_TEXTS[op])({"a": constants[a], "b": constants[b]}))
            except ExpressionError:
                return ERROR
        if op in _COMMUTATIVE and (a in constants, a) > (b in constants, b):
            a, b = b, a
        are_integers = a in self._integers and b in self._integers
        if are_integers and (op == Op.CEIL or constants.get(b) == _NEUTRAL.get(op, ...)):
            return a
        if op == Op.EQUAL and are_integers and a == b and a in self.inputs:
            return self.one
        if op in _GIVE_FLOATS_FOR_FLOATS:
            return self._operation(op, (a, b), are_integers)
        return self._operation(op, (a, b), op not in _MAY_GIVE_FLOATS)

    def select(self, condition: Node, then: Node, otherwise: Node) -> Node:
        if condition <= UNKNOWN:
            return condition
        if condition in self.constants:
            return then if self.constants[condition] else otherwise
        if then == otherwise and condition in self.inputs:
            return then
        is_integer = then in self._integers and otherwise in self._integers
        return self._operation(Op.SELECT, (condition, then, otherwise), is_integer)

    def negation(self, node: Node) -> Node:
        return self.select(node, self.zero, self.one)

    def conjunction(self, conditions: Iterable[Node]) -> Node:
        """True if all are. Those after the first false one cannot make it fail."""
        left = [each for each in dict.fromkeys(conditions) if not self.constants.get(each)]
        while len(left) > 1:  # in pairs, which variants share and a CPU evaluates side by side
            pairs = zip(left[::2], left[1::2], strict=False)
            left[: len(left) // 2 * 2] = [self.select(*pair, self.zero) for pair in pairs]
        return left[0] if left else self.one

    def product(self, factors: Iterable[Node]) -> Node:
        result = self.one
        for factor in factors:
            result = self.apply(Op.MULTIPLY, result, factor)
        return result

    def as_integer(self, node: Node) -> Node:
        """As `Expression.integer`: a float must be whole."""
        if node in self._integers:
            return node
        whole = self.apply(Op.CEIL, node)
        return self.select(self.apply(Op.EQUAL, whole, node), whole, ERROR)

    def is_integer(self, node: Node) -> bool:
        return node in self._integers

    def users(self, stages: Sequence[Iterable[Node]]) -> list[int]:
        """For each node, a mask with a bit for each stage whose results depend on it."""
        masks = [0] * len(self._nodes)
        for number, results in enumerate(stages):
            for node in results:
                masks[node] |= 1 << number
        for node, (_, operands) in reversed(self.operations.items()):
            if mask := masks[node]:
                for operand in operands:
                    masks[operand] |= mask
        return masks
