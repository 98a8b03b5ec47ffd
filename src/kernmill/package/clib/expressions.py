"""Translates the manifest's expressions to C. Constants are folded by the runtime's evaluator."""

import ast
import functools
import math
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

from kernmill_runtime.dtypes import DType, find_dtype
from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import parse

from ...errors import BuildError
from .spelling import comment

FAULT = "&c->fault"
_OPERATORS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
}  # fmt: skip
_CHECKED: dict[type, str] = {
    ast.FloorDiv: "floor_divide", ast.Mod: "remainder", ast.Pow: "power",
    ast.LShift: "shift_left", ast.RShift: "shift_right",
}  # fmt: skip
_INTEGER_OPERATORS = (ast.BitAnd, ast.BitOr, ast.BitXor, ast.LShift, ast.RShift)
_NO_INTEGER = "an operation on integers may get a float; put int64() around it"


class CExpression(NamedTuple):
    text: str
    kind: str = "km_int"  # or "double", "bool", or "int" for one that is too narrow to compute in
    values: Sequence[Any] = ()  # for a string option, all of its values

    @property
    def is_real(self) -> bool:
        return self.kind == "double"


class Known(NamedTuple):
    value: Any


class ValueList(NamedTuple):
    values: Sequence["Value"]


class CTensor(NamedTuple):
    shape: Sequence["Value"]
    address: str
    is_transposed: "Value" = Known(False)


Value = CExpression | Known | ValueList | CTensor
Scope = MutableMapping[str, Value]
FAILURE = CExpression(f"km_fail({FAULT})")


def _call(name: str, kind: str, *arguments: CExpression | str) -> CExpression:
    texts = (each if isinstance(each, str) else bare(each) for each in arguments)
    return CExpression(f"{name}({', '.join(texts)})", kind)


def _predicate(left: CExpression, operator: str, right: CExpression) -> CExpression:
    return CExpression(f"({left.text} {operator} {right.text})", "bool")


def bare(code: CExpression) -> str:
    """Without the outer parentheses. Only an operator's text starts with one."""
    return code.text[1:-1] if code.text.startswith("(") else code.text


def _common(*codes: CExpression) -> str:
    return min((each.kind for each in codes), key=["double", "km_int", "int", "bool"].index)


def float_format(dtype: DType) -> str:
    return f"(km_format){{{dtype.bits}, {dtype.fraction_bits}, {int(dtype.has_infinity)}}}"


def _split_operation(node: ast.expr) -> tuple[list[ast.expr], ast.expr]:
    """The operands, and the same operation on the names `_0`, `_1` and so on."""
    first, second = ast.Name("_0"), ast.Name("_1")
    match node:
        case ast.UnaryOp():
            return [node.operand], ast.UnaryOp(node.op, first)
        case ast.BinOp():
            return [node.left, node.right], ast.BinOp(first, node.op, second)
        case ast.Compare():
            return [node.left, *node.comparators], ast.Compare(first, node.ops, [second])
    assert isinstance(node, ast.Call)
    return node.args, ast.Call(node.func, [ast.Name(f"_{n}") for n in range(len(node.args))], [])


class Translator:
    def __init__(self) -> None:
        self._texts: dict[str, int] = {}

    def code(self, value: Value) -> CExpression:
        match value:
            case CExpression():
                return value
            case Known(bool(truth)):
                return CExpression(str(truth).lower(), "bool")
            case Known(str(text)):
                number = self._texts.setdefault(str(text), len(self._texts))
                spelled = f"KM_TEXT({number} {comment(text[:40])})"
                return CExpression(spelled if text else "0", "int")
            case Known(int(number)) if abs(number) < 2**63:
                return CExpression(f"({number})" if number < 0 else str(number), "int")
            case Known(int(number)) if abs(number) < 2**126:
                return CExpression(f"KM_WIDE({number >> 64}, {number % 2**64}u)")
            case Known(int(number) | float(number)):
                size = "NAN" if math.isnan(number) else repr(abs(float(number)))
                size = size.replace("inf", "INFINITY")
                return CExpression(f"(-{size})" if math.copysign(1, number) < 0 else size, "double")
        raise BuildError("a C library cannot use a list or a tensor as a value at run time")

    def truth(self, value: Value) -> CExpression:
        if isinstance(value, Known):
            return self.code(Known(bool(value.value)))
        code = self.code(value)
        return code if code.kind == "bool" else CExpression(f"({code.text} != 0)", "bool")

    def integer(self, value: Value) -> CExpression:
        code = self.code(value)
        return _call("km_whole", "km_int", FAULT, code) if code.is_real else code

    def cast(self, dtype: DType, value: Value) -> CExpression:
        code = self.code(value)
        if dtype.is_float:
            return _call("km_round", "double", FAULT, code, float_format(dtype))
        if dtype.kind == "bool":
            return self.truth(code)
        whole = _call("km_truncate", "km_int", FAULT, code) if code.is_real else code
        limit = dtype.name.upper()
        bounds = [f"{limit}_MIN" if dtype.kind == "int" else "0", f"{limit}_MAX"]
        return _call("km_within", "km_int", FAULT, whole, *bounds)

    def translate(self, text: str, scope: Scope) -> Value:
        try:
            return self._value(parse(text).tree, scope)
        except BuildError as error:
            raise BuildError(f"{parse(text).shown}: {error}") from None

    def combine(self, text: str, **values: Value) -> Value:
        return self.translate(text, values)

    def product(self, factors: Sequence[Value]) -> Value:
        first, *others = factors or [Known(1)]
        return functools.reduce(lambda a, b: self.combine("a * b", a=a, b=b), others, first)

    def _value(self, node: ast.expr, scope: Scope) -> Value:
        match node:
            case ast.Constant(value):
                return Known(value)
            case ast.Name("true" | "false" as truth):
                return Known(truth == "true")
            case ast.Name() | ast.Attribute():
                return scope[name] if (name := ast.unparse(node)) in scope else FAILURE
            case ast.Tuple(elements) | ast.List(elements) | ast.Set(elements):
                values = [self._value(each, scope) for each in elements]
                known = tuple(each.value for each in values if isinstance(each, Known))
                return Known(known) if len(known) == len(values) else ValueList(values)
            case ast.BoolOp(operator, operands):
                values = [self._value(each, scope) for each in operands]
                return self._logical(isinstance(operator, ast.Or), values)
            case ast.IfExp(test, then, otherwise):
                return self._choose(*(self._value(each, scope) for each in (test, then, otherwise)))
            case ast.Compare(left, operators, rights) if operators[1:]:
                links = zip([left, *rights], operators, rights, strict=False)
                values = [self._value(ast.Compare(a, [o], [b]), scope) for a, o, b in links]
                return self._logical(False, values)
            case ast.Call(ast.Name("min"), [ast.GeneratorExp(term, [loop])]):
                return self._least(term, loop, scope)
        operands, template = _split_operation(node)
        return self._operation(template, [self._value(each, scope) for each in operands])

    def _logical(self, is_or: bool, values: Sequence[Value]) -> Value:
        first, *others = values
        if not others or (isinstance(first, Known) and bool(first.value) == is_or):
            return first
        rest = self._logical(is_or, others)
        if isinstance(first, Known):
            return rest
        if _common(left := self.code(first), right := self.code(rest)) == "bool":
            return _predicate(left, "||" if is_or else "&&", right)
        return self._choose(first, first, rest) if is_or else self._choose(first, rest, first)

    def _choose(self, test: Value, then: Value, otherwise: Value) -> Value:
        if isinstance(test, Known):
            return then if test.value else otherwise
        first, second = self.code(then), self.code(otherwise)
        text = f"({self.truth(test).text} ? {first.text} : {second.text})"
        return CExpression(text, _common(first, second))

    def _least(self, term: ast.expr, loop: ast.comprehension, scope: Scope) -> Value:
        assert isinstance(loop.target, ast.Tuple) and isinstance(loop.iter, ast.Tuple)
        names = [*map(ast.unparse, loop.target.elts)]
        rows = (self._items(self._value(row, scope)) for row in loop.iter.elts)
        scopes = (ChainMap(dict(zip(names, row, strict=True)), scope) for row in rows)
        terms = [self._value(term, each) for each in scopes]
        return self._min_or_max("min", [*map(self.code, terms)])

    def _min_or_max(self, name: str, codes: Sequence[CExpression]) -> CExpression:
        """Builds a balanced tree of calls, since compilers limit the nesting of parentheses."""
        if not (half := len(codes) // 2):
            return codes[0]
        pair = self._min_or_max(name, codes[:half]), self._min_or_max(name, codes[half:])
        if _common(*pair) == "double":
            return _call(f"km_{name}_real", "double", *pair)
        return _call(f"km_{name}", "km_int", *pair)

    def _items(self, value: Value) -> Sequence[Value]:
        if isinstance(value, Known) and isinstance(value.value, tuple):
            return [*map(Known, value.value)]
        return value.values if isinstance(value, ValueList) else ()

    def _operation(self, template: ast.expr, values: Sequence[Value]) -> Value:
        known = {f"_{n}": each.value for n, each in enumerate(values) if isinstance(each, Known)}
        if len(known) == len(values):
            try:
                return Known(parse(ast.unparse(template))(known))
            except ExpressionError:
                return FAILURE
        match template:
            case ast.UnaryOp(ast.Not()):
                return CExpression(f"(!{self.truth(values[0]).text})", "bool")
            case ast.UnaryOp(operator):
                binary = ast.Sub if isinstance(operator, ast.USub) else ast.Add
                return self._arithmetic(binary, Known(0), *values)
            case ast.BinOp(op=operator):
                return self._arithmetic(type(operator), *values)
            case ast.Compare(ops=[operator]):
                return self._compare(type(operator), *values)
        assert isinstance(template, ast.Call)
        return self._function(ast.unparse(template.func), values)

    def _arithmetic(self, operator: type, *values: Value) -> CExpression:
        left, right = map(self.code, values)
        kind = _common(left, right)
        if operator is ast.Pow and isinstance(values[1], Known) and right.text.startswith("(-"):
            kind = "double"
        if kind == "double" and operator in _INTEGER_OPERATORS:
            raise BuildError(_NO_INTEGER)
        if operator is ast.Div:
            return _call("km_divide", "double", FAULT, left, right)
        widest = "double" if kind == "double" else "km_int"
        if operator in _CHECKED:
            suffix = "_real" if kind == "double" else ""
            return _call(f"km_{_CHECKED[operator]}{suffix}", widest, FAULT, left, right)
        cast = "" if kind == widest else "(km_int)"
        return CExpression(f"({cast}{left.text} {_OPERATORS[operator]} {right.text})", widest)

    def _equal(self, left: Value, right: Value) -> Value:
        if isinstance(left, Known) and isinstance(right, Known):
            return Known(left.value == right.value)
        first, second = self._items(left), self._items(right)
        if len(first) != len(second):
            return Known(False)
        if first:
            return self._logical(False, [*map(self._equal, first, second)])
        return _predicate(self.code(left), "==", self.code(right))

    def _for_each_string(self, operator: type, left: Value, right: Value) -> Value | None:
        """Strings are numbers in C, so `in` and `<` on them are evaluated here, for each value."""
        text = ast.unparse(ast.Compare(ast.Name("a"), [operator()], [ast.Name("b")]))
        sides = {"a": left, "b": right}
        for name, side in sides.items():
            if isinstance(side, CExpression) and side.values:
                known = map(Known, side.values)
                cases = [(each, self.translate(text, sides | {name: each})) for each in known]
                return self._select(side, cases)
        has_text = any(isinstance(s, Known) and isinstance(s.value, str) for s in sides.values())
        if has_text or operator not in _OPERATORS:
            raise BuildError("only an option's own value can be searched or ordered as a string")
        return None

    def _compare(self, operator: type, left: Value, right: Value) -> Value:
        is_list = isinstance(right, ValueList) or (
            isinstance(right, Known) and type(right.value) is tuple
        )
        is_equality = operator in (ast.Eq, ast.NotEq) or (is_list and operator not in _OPERATORS)
        if not is_equality and (cases := self._for_each_string(operator, left, right)) is not None:
            return cases
        if operator in _OPERATORS:
            return _predicate(self.code(left), _OPERATORS[operator], self.code(right))
        choices = [right] if operator in (ast.Eq, ast.NotEq) else self._items(right)
        found = self._logical(True, [self._equal(left, each) for each in choices] or [Known(False)])
        return found if operator in (ast.Eq, ast.In) else self.combine("not found", found=found)

    def _tensor_function(self, name: str, tensor: CTensor, rest: Sequence[Value]) -> Value:
        shape = tensor.shape
        if name == "numel":
            return self.product(shape)
        if name == "aligned":
            return _call("km_aligned", "bool", FAULT, tensor.address, self.integer(rest[0]))
        strides = [self.product(shape[axis + 1 :]) for axis in range(len(shape))]
        if shape[1:]:
            pairs = zip((Known(1), shape[-2]), strides[-2:], strict=True)
            strides[-2:] = [self._choose(tensor.is_transposed, *pair) for pair in pairs]
        axes = range(-len(shape), len(shape))
        return self._select(rest[0], [(Known(axis), strides[axis]) for axis in axes])

    def _select(self, key: Value, cases: Sequence[tuple[Value, Value]]) -> Value:
        chosen: Value = FAILURE
        for label, value in reversed(cases):
            chosen = self._choose(self._equal(key, label), value, chosen)
        return chosen

    def _function(self, name: str, values: Sequence[Value]) -> Value:
        first, *rest = values
        if name in ("aligned", "stride", "numel"):
            return (
                self._tensor_function(name, first, rest) if isinstance(first, CTensor) else FAILURE
            )
        if name == "index":
            return self._select(first, [(v, Known(n)) for n, v in enumerate(self._items(rest[0]))])
        if name == "cdiv":
            return self.combine("-(-a // b)", a=first, b=rest[0])
        if dtype := find_dtype(name):
            return self.cast(dtype, first)
        codes = [*map(self.code, values)]
        is_real = _common(*codes) == "double"
        if name in ("min", "max"):
            return self._min_or_max(name, codes)
        if name == "log2":
            return _call("km_log2_real" if is_real else "km_log2", "km_int", FAULT, *codes)
        if is_real and name == "next_pow2":
            codes = [_call("km_truncate", "km_int", FAULT, _call("ceil", "double", *codes))]
        elif is_real and name == "abs":
            return _call("fabs", "double", *codes)
        elif is_real:
            raise BuildError(_NO_INTEGER)
        return _call(f"km_{name}", "km_int", *codes)


class LetScope(dict[str, Value]):
    """A scope in which the names of a `let` are translated when first read."""

    def __init__(
        self, known: Scope, let: Mapping[str, str], define: Callable[[str, Scope], Value]
    ) -> None:
        super().__init__(known)
        self._let, self._define = let, define

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._let

    def __missing__(self, name: str) -> Value:
        return self.setdefault(name, self._define(name, self))
