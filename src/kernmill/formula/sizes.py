"""Sizes and offsets as polynomials, so that equal ones compare equal."""

import ast
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from kernmill_runtime.expressions import parse

Term = tuple[tuple[str, ...], int]  # factors, and a coefficient


@dataclass(frozen=True)
class Size:
    """A factor is a name, or any other expression in brackets. `str` gives an expression."""

    terms: tuple[Term, ...] = ()

    @staticmethod
    def of(value: "Size | int | str") -> "Size":
        if isinstance(value, Size):
            return value
        return _summed([((), int(value)) if isinstance(value, int) else ((value,), 1)])

    @staticmethod
    def opaque(text: str) -> "Size":
        expression = parse(text)
        return Size.of(f"({text})" if expression.names else expression.integer({}))

    def __add__(self, other: "Size | int") -> "Size":
        return _summed([*self.terms, *Size.of(other).terms])

    def __sub__(self, other: "Size | int") -> "Size":
        return self + Size.of(other) * -1

    def __mul__(self, other: "Size | int") -> "Size":
        pairs = ((left, right) for left in self.terms for right in Size.of(other).terms)
        return _summed((tuple(sorted(a + b)), m * n) for (a, m), (b, n) in pairs)

    def __floordiv__(self, other: "Size | int") -> "Size":
        divisor = Size.of(other)
        if (number := divisor.constant) and not any(n % number for f, n in self.terms if f):
            return _summed((factors, n // number) for factors, n in self.terms)
        return Size.opaque(f"{self.bracketed} // {divisor.bracketed}")

    def __mod__(self, other: "Size | int") -> "Size":
        return self - self // other * other

    @property
    def constant(self) -> int | None:
        return None if self.factors else sum(number for _, number in self.terms)

    @property
    def factors(self) -> frozenset[str]:
        return frozenset(factor for factors, _ in self.terms for factor in factors)

    def coefficient(self, name: str) -> "Size":
        """The stride of the index `name` in an offset that is linear in it."""
        own = (term for term in self.terms if name in term[0])
        return _summed((tuple(f for f in factors if f != name), n) for factors, n in own)

    def substituted(self, values: Mapping[str, "Size"]) -> "Size":
        total = ZERO
        for factors, number in self.terms:
            total += product(values.get(each, Size.of(each)) for each in factors) * number
        return total

    @property
    def bracketed(self) -> str:
        text = str(self)
        return text if text.isdigit() or text in self.factors else f"({text})"

    def __str__(self) -> str:
        text = ""
        for factors, number in self.terms:
            words = factors if factors and abs(number) == 1 else (str(abs(number)), *factors)
            text += f" {'-' if number < 0 else '+'} {' * '.join(words)}"
        return "-" + text[3:] if text.startswith(" - ") else text[3:] or "0"


def _summed(terms: Iterable[Term]) -> Size:
    totals: dict[tuple[str, ...], int] = {}
    for factors, number in terms:
        totals[factors] = totals.get(factors, 0) + number
    kept = (term for term in totals.items() if term[1])
    return Size(tuple(sorted(kept, key=lambda term: (term[1] < 0, -len(term[0]), term[0]))))


ZERO, ONE = Size(), Size.of(1)
Shape = tuple[Size, ...]
_OPERATORS = {ast.Add: Size.__add__, ast.Sub: Size.__sub__, ast.Mult: Size.__mul__}
_OPERATORS |= {ast.FloorDiv: Size.__floordiv__, ast.Mod: Size.__mod__}


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes, start=ONE)


def size_of(tree: ast.expr, names: Mapping[str, Size]) -> Size:
    """The polynomial for an expression of a config."""
    match tree:
        case ast.Constant(value=int(number)):
            return Size.of(number)
        case ast.Name(id=name) if name in names:
            return names[name]
        case ast.BinOp(left=left, op=how, right=right) if type(how) in _OPERATORS:
            return _OPERATORS[type(how)](size_of(left, names), size_of(right, names))
    return Size.opaque(ast.unparse(tree))


def may_hold(condition: str) -> bool:
    """False only if the condition is false for all sizes because of its constants."""
    tree = ast.parse(condition, mode="eval").body
    if isinstance(tree, ast.BoolOp):
        combine = all if isinstance(tree.op, ast.And) else any
        return combine(may_hold(ast.unparse(each)) for each in tree.values)
    expression = parse(condition)
    return bool(expression.names or expression({}))


def shown(shape: Shape) -> str:
    return f"[{', '.join(unbracketed(size) for size in shape)}]"


def unbracketed(size: Size) -> str:
    text = str(size)
    return text[1:-1] if text in size.factors and text[0] == "(" else text
