"""Turns an expression's tree into a list of steps, with each distinct subexpression once.

An expression whose `let` names are expanded repeats most of itself, and is translated many times.
"""

import ast
import functools
from typing import Any, NamedTuple

from ..expressions import parse

_LITERALS = {"true": True, "false": False}
_SYMBOLS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%",
    ast.Pow: "**", ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|",
    ast.BitXor: "^", ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">",
    ast.GtE: ">=", ast.In: "in", ast.NotIn: "not in", ast.USub: "-", ast.UAdd: "+", ast.Not: "not",
}  # fmt: skip


class Step(NamedTuple):
    kind: str  # "constant", "name", "tuple", "unary", "binary", "if", "call" or "least"
    detail: Any  # the value, the name, the operator's symbol, or a `Least`
    operands: tuple[int, ...]  # positions of earlier steps


class Least(NamedTuple):
    """Its step's operands are the rows, and then the values of the free names."""

    bound: tuple[str, ...]
    free: tuple[str, ...]
    term: tuple[Step, ...]


class _Flattener:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._positions: dict[tuple[Any, ...], int] = {}

    def _step(self, kind: str, detail: Any, *operands: int) -> int:
        key = (kind, repr(detail) if kind == "constant" else detail, operands)  # 1 is not 1.0
        if kind == "least" or key not in self._positions:
            self._positions[key] = len(self.steps)
            self.steps.append(Step(kind, detail, operands))
        return self._positions[key]

    def _lazily(self, operands: list[int], is_or: bool) -> int:
        result = operands.pop()
        for first in reversed(operands):
            result = self._step("if", None, first, *((first, result) if is_or else (result, first)))
        return result

    def _least(self, generator: Any) -> int:
        (loop,), term = generator.generators, _flatten(generator.elt)
        bound = tuple(each.id for each in loop.target.elts)
        free = tuple(s.detail for s in term if s.kind == "name" and s.detail not in bound)
        rows = self.add(loop.iter)
        names = [self._step("name", name) for name in free]
        return self._step("least", Least(bound, free, term), rows, *names)

    def add(self, node: ast.expr) -> int:
        match node:
            case ast.Constant(value=value):
                return self._step("constant", value)
            case ast.Name(id=name) if name in _LITERALS:
                return self._step("constant", _LITERALS[name])
            case ast.Name(id=name):
                return self._step("name", name)
            case ast.BinOp():
                operands = self.add(node.left), self.add(node.right)
                return self._step("binary", _SYMBOLS[type(node.op)], *operands)
            case ast.Attribute(value=ast.Name(id=owner)):
                return self._step("name", f"{owner}.{node.attr}")
            case ast.Tuple() | ast.List() | ast.Set():
                return self._step("tuple", None, *map(self.add, node.elts))
            case ast.UnaryOp():
                return self._step("unary", _SYMBOLS[type(node.op)], self.add(node.operand))
            case ast.BoolOp():
                return self._lazily([*map(self.add, node.values)], isinstance(node.op, ast.Or))
            case ast.Compare():
                sides = [*map(self.add, [node.left, *node.comparators])]
                links = zip(node.ops, sides, sides[1:], strict=False)
                tests = [self._step("binary", _SYMBOLS[type(op)], *pair) for op, *pair in links]
                return self._lazily(tests, False)
            case ast.IfExp():
                return self._step("if", None, *map(self.add, (node.test, node.body, node.orelse)))
            case ast.Call(args=[ast.GeneratorExp() as generator]):
                return self._least(generator)
            case ast.Call(func=ast.Name(id=name)):
                return self._step("call", name, *map(self.add, node.args))
        raise ValueError(f"{ast.unparse(node)} cannot be compiled")


def _flatten(tree: ast.expr) -> tuple[Step, ...]:
    flattener = _Flattener()
    flattener.add(tree)
    return tuple(flattener.steps)


@functools.lru_cache(maxsize=4096)
def steps_of(text: str) -> tuple[Step, ...]:
    """The last step gives the expression's value."""
    return _flatten(parse(text).tree)
