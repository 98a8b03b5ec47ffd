"""Translates expressions into nodes of a graph.

A program computes only with numbers. Strings, lists and tensors exist only here: where a call
decides between two of them, whatever is done with the result is translated for both.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..dtypes import DType, find_dtype
from ..errors import ExpressionError
from ..expressions import MAX_ALIGNMENT, MAX_BITS, MAX_LEADING_AXES, parse
from .flattening import Least, Step, steps_of
from .graph import ERROR, UNKNOWN, Graph, Node, Op, number_format

Value = Any  # a Node, a str, a tuple of values, a Tensor or an Either
Names = Callable[[str], Value]

_MAX_CASES = 1024
_OPERATORS = {
    "+": Op.ADD, "-": Op.SUBTRACT, "*": Op.MULTIPLY, "/": Op.DIVIDE, "//": Op.FLOOR_DIVIDE,
    "%": Op.MODULO, "**": Op.POWER, "<<": Op.SHIFT_LEFT, ">>": Op.SHIFT_RIGHT, "&": Op.AND,
    "|": Op.OR, "^": Op.XOR, "<": Op.LESS, "<=": Op.LESS_EQUAL, "==": Op.EQUAL,
}  # fmt: skip
_MIRRORED = {">": "<", ">=": "<="}
_NEGATED = {"!=": "==", "not in": "in"}
_BOUNDARIES = [1 << n for n in range(MAX_ALIGNMENT.bit_length())]


class Tensor:
    """What expressions can read of a tensor. Whatever is not given is left to Python."""

    def __init__(self, shape: Sequence[Node], alignment: Node = UNKNOWN) -> None:
        self.shape, self.alignment = shape, alignment
        self.strides = [UNKNOWN] * len(shape)
        self.leading_sizes = self.leading_strides = [UNKNOWN] * MAX_LEADING_AXES


class Either:
    """One of two values, of which at least one is not a number."""

    def __init__(self, condition: Node, then: Value, otherwise: Value) -> None:
        self.condition, self.then, self.otherwise = condition, then, otherwise


def _count_cases(value: Value) -> int:
    if isinstance(value, Either):
        return _count_cases(value.then) + _count_cases(value.otherwise)
    return 1


class Translator:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        # For each node that tests an alignment: the tensor's alignment, and the boundary.
        self.alignment_tests: dict[Node, tuple[Node, int]] = {}
        self._translated: dict[tuple[Any, ...], Value] = {}

    def value_of(self, constant: Any) -> Value:
        if isinstance(constant, int) and constant.bit_length() > MAX_BITS:
            return UNKNOWN
        if isinstance(constant, int | float):
            return self.graph.constant(constant)
        if type(constant) is tuple:
            return tuple(map(self.value_of, constant))
        return constant if isinstance(constant, str) else UNKNOWN

    def translate(self, text: str, names: Names) -> Value:
        read = {name: names(name) for name in parse(text).names}
        if (key := (text, *read.values())) not in self._translated:
            self._translated[key] = self._run(steps_of(text), read.__getitem__)
        return self._translated[key]

    def number(self, value: Value) -> Node:
        node: Node = self._for_each_case(lambda v: v if type(v) is Node else UNKNOWN, value)
        return node

    def truth(self, value: Value) -> Node:
        """A number that is zero where the value is false."""
        if isinstance(value, Either):
            branches = self.truth(value.then), self.truth(value.otherwise)
            return self.graph.select(value.condition, *branches)
        return self.graph.constant(bool(value)) if isinstance(value, str) else self.number(value)

    def select(self, condition: Node, then: Value, otherwise: Value) -> Value:
        if condition in self.graph.constants:
            return then if self.graph.constants[condition] else otherwise
        if type(then) is Node and type(otherwise) is Node:
            return self.graph.select(condition, then, otherwise)
        return Either(condition, then, otherwise)

    def pick(self, index: Node, values: dict[int, Value], otherwise: Value) -> Value:
        """The value whose key equals the index."""
        for key, value in reversed(values.items()):
            is_it = self.graph.apply(Op.EQUAL, index, self.graph.constant(key))
            otherwise = self.select(is_it, value, otherwise)
        return otherwise

    def cast(self, dtype: DType, node: Node, op: Op = Op.CONVERT) -> Node:
        """With `Op.ENCODE`, the result is the bits that a parameter of this type holds."""
        graph = self.graph
        if node in graph.constants:
            converted: Node = self._fold(f"{dtype.name}(a0)", node)
            if op == Op.ENCODE and converted in graph.constants:
                return graph.constant(dtype.encode(graph.constants[converted]))
            return converted
        if dtype.kind == "bool":  # which still refuses an infinity
            truth = graph.select(node, graph.one, graph.zero)
            return self._unless_failed(graph.apply(Op.CEIL, node), truth)
        op = op if dtype.is_float else Op.CONVERT
        return graph.apply(op, node, graph.constant(number_format(dtype)))

    def _unless_failed(self, evaluated: Node, result: Node) -> Node:
        return self.graph.select(evaluated, result, result)

    def _run(self, steps: Sequence[Step], names: Names) -> Value:
        values: list[Value] = []
        for kind, detail, positions in steps:
            operands = [values[position] for position in positions]
            if kind == "name":
                value = names(detail)
            elif kind == "constant":
                value = self.value_of(detail)
            elif kind == "tuple":
                value = tuple(operands)
            elif kind == "if":
                value = self.select(self.truth(operands[0]), *operands[1:])
            elif kind == "least":
                value = self._least(detail, *operands)
            else:
                apply = functools.partial(getattr(self, f"_{kind}"), detail)
                value = self._for_each_case(apply, *operands)
            values.append(value)
        return values[-1]

    def _for_each_case(self, apply: Callable[..., Value], *values: Value) -> Value:
        for place, value in enumerate(values):
            if isinstance(value, Either):
                if functools.reduce(int.__mul__, map(_count_cases, values)) > _MAX_CASES:
                    return UNKNOWN
                before, after = values[:place], values[place + 1 :]
                then = self._for_each_case(apply, *before, value.then, *after)
                otherwise = self._for_each_case(apply, *before, value.otherwise, *after)
                return self.select(value.condition, then, otherwise)
        return apply(*values)

    def _constant(self, value: Value) -> Any:
        """Raises KeyError if it depends on the call."""
        if type(value) is tuple:
            return tuple(map(self._constant, value))
        return value if isinstance(value, str) else self.graph.constants[value]

    def _fold(self, text: str, *operands: Value) -> Value:
        """The value of an expression of a0, a1 and so on. None unless these are all constants."""
        try:
            scope = {f"a{n}": self._constant(each) for n, each in enumerate(operands)}
        except KeyError:
            return None
        try:
            return self.value_of(parse(text)(scope))
        except ExpressionError:
            return ERROR

    def _unary(self, symbol: str, operand: Value) -> Value:
        if symbol == "not":
            return self.graph.negation(self.truth(operand))
        node = self.number(operand)
        return self.graph.apply(Op.NEGATE, node) if symbol == "-" else node

    def _binary(self, symbol: str, left: Value, right: Value) -> Value:
        graph = self.graph
        if symbol in _NEGATED:
            return graph.negation(self._binary(_NEGATED[symbol], left, right))
        if symbol in _MIRRORED:
            return self._binary(_MIRRORED[symbol], right, left)
        if type(left) is Node and type(right) is Node and symbol != "in":
            return graph.apply(_OPERATORS[symbol], left, right)
        if (folded := self._fold(f"a0 {symbol} a1", left, right)) is not None:
            return folded
        if symbol == "in" and type(right) is tuple:
            matches = self._matches(left, right)
            return self._any(matches) if matches else self._after_evaluating(left, graph.zero)
        if symbol != "==" or isinstance(left, Tensor) or isinstance(right, Tensor):
            return UNKNOWN
        if type(left) is type(right) is tuple and len(left) == len(right):
            tests = map(self._is_same_item, left, right)
            return functools.reduce(functools.partial(graph.apply, Op.AND), tests)
        return self._after_evaluating((left, right), graph.zero)

    def _after_evaluating(self, value: Value, result: Node) -> Node:
        """The result, unless a number in the value fails."""
        if type(value) is tuple:
            for item in value:
                result = self._after_evaluating(item, result)
            return result
        if isinstance(value, Either):
            branches = (self._after_evaluating(v, result) for v in (value.then, value.otherwise))
            return self.graph.select(value.condition, *branches)
        return self._unless_failed(value, result) if type(value) is Node else result

    def _is_same_item(self, first: Value, second: Value) -> Node:
        equal: Node = self._for_each_case(functools.partial(self._binary, "=="), first, second)
        if type(first) is Node and first == second and not self.graph.is_integer(first):
            # In a list, a NaN equals itself if it is that very object.
            return self.graph.select(equal, equal, UNKNOWN)
        return equal

    def _matches(self, item: Value, items: Sequence[Value]) -> list[Node]:
        return [self._is_same_item(item, each) for each in items]

    def _any(self, tests: Sequence[Node]) -> Node:
        return functools.reduce(functools.partial(self.graph.apply, Op.OR), tests)

    def _extreme(self, name: str, nodes: Sequence[Node]) -> Node:
        """The first of the smallest or largest, as Python's `min` and `max` give it."""
        best, graph = nodes[0], self.graph
        for node in nodes[1:]:
            pair = (node, best) if name == "min" else (best, node)
            best = graph.select(graph.apply(Op.LESS, *pair), node, best)
        return best

    def _least(self, least: Least, rows: Value, *free: Value) -> Node:
        if not rows:
            return UNKNOWN
        known = dict(zip(least.free, free, strict=True))
        scopes = [known | dict(zip(least.bound, row, strict=True)) for row in rows]
        terms = [self.number(self._run(least.term, each.__getitem__)) for each in scopes]
        result = self._extreme("min", terms)
        if self._fold("a0", rows) is None:
            result = self._after_evaluating(rows, result)
        for value in free:  # Python evaluates these, even if no term needs them
            if not isinstance(value, str | Tensor):
                result = self._unless_failed(self.truth(value), result)
        return result

    def _call(self, name: str, *arguments: Value) -> Value:
        graph, first = self.graph, arguments[0]
        listed = ", ".join(f"a{n}" for n in range(len(arguments)))
        if (folded := self._fold(f"{name}({listed})", *arguments)) is not None:
            return folded
        if name == "index" and type(arguments[1]) is tuple and arguments[1]:
            matches, found = self._matches(first, arguments[1]), ERROR
            for place, is_it in reversed(list(enumerate(matches))):
                found = graph.select(is_it, graph.constant(place), found)
            return self._unless_failed(self._any(matches), found)
        if isinstance(first, Tensor):
            return self._tensor_function(name, first, *map(self.number, arguments[1:]))
        return self._number_function(name, [*map(self.number, arguments)])

    def _number_function(self, name: str, nodes: Sequence[Node]) -> Node:
        graph, first = self.graph, nodes[0]
        if name in ("min", "max"):
            return self._extreme(name, nodes)
        if name in ("cdiv", "gcd"):
            return graph.apply(Op.CEIL_DIVIDE if name == "cdiv" else Op.GCD, *nodes)
        if name == "abs":  # adding 0 makes -0.0 positive
            branches = graph.apply(Op.NEGATE, first), graph.apply(Op.ADD, first, graph.zero)
            return graph.select(graph.apply(Op.LESS, first, graph.zero), *branches)
        if name in ("next_pow2", "log2"):
            below = graph.apply(Op.SUBTRACT, graph.apply(Op.CEIL, first), graph.one)
            bits = graph.apply(Op.BIT_LENGTH, self._extreme("max", [below, graph.zero]))
            if name == "log2":
                return graph.select(graph.apply(Op.LESS, first, graph.one), ERROR, bits)
            return graph.apply(Op.SHIFT_LEFT, graph.one, bits)
        return self.cast(dtype, first) if (dtype := find_dtype(name)) else UNKNOWN

    def _tensor_function(self, name: str, tensor: Tensor, number: Node = UNKNOWN) -> Value:
        graph, rank = self.graph, len(tensor.shape)
        if name == "numel":
            return graph.product(tensor.shape)
        if not graph.is_integer(number):
            return UNKNOWN
        if name == "stride":
            by_axis = {axis: tensor.strides[axis] for axis in range(-rank, rank)}
            return self.pick(number, by_axis, ERROR) if rank else UNKNOWN
        if name in ("leading_size", "leading_stride") and rank:
            own = tensor.leading_sizes if name == "leading_size" else tensor.leading_strides
            return self.pick(number, dict(enumerate(own)), ERROR)
        if name != "aligned":
            return UNKNOWN
        possible = self._possible_values(number)
        tests = {}
        for boundary in (each for each in _BOUNDARIES if not possible or each in possible):
            test = graph.apply(Op.LESS_EQUAL, graph.constant(boundary), tensor.alignment)
            tests[boundary] = test
            self.alignment_tests[test] = tensor.alignment, boundary
        return self.pick(number, tests, ERROR) if tests else UNKNOWN

    def _possible_values(self, node: Node) -> set[float] | None:
        """The values of a choice among constants. None for any other node."""
        if node in self.graph.constants:
            return {self.graph.constants[node]}
        op, operands = self.graph.operations.get(node, (None, ()))
        if op != Op.SELECT:
            return None
        then, otherwise = map(self._possible_values, operands[1:])
        return then | otherwise if then and otherwise else None
