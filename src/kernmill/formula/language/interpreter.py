"""Interprets a formula's statements. Subclasses define the arrays: NumPy's, or graph nodes."""

import abc
import ast
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

from kernmill_runtime.dtypes import DTYPES, DTypeName, find_dtype
from kernmill_runtime.signature import Argument, Signature

from ...errors import suggestion
from ..operations import ARITY, fold
from .promotion import Number, Promotion, TypeClass
from .syntax import Formula, MisuseError

Array = TypeVar("Array")
_MODULES = ("np", "numpy", "math")
_CONSTANTS = {"inf": math.inf, "nan": math.nan, "pi": math.pi, "newaxis": None}
_CONSTANTS |= {"true": True, "false": False}
_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide",
    ast.FloorDiv: "floor_divide", ast.Mod: "remainder", ast.Pow: "power", ast.MatMult: "matmul",
    ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or", ast.BitXor: "bitwise_xor",
    ast.LShift: "left_shift", ast.RShift: "right_shift", ast.USub: "negative", ast.Invert: "invert",
    ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal",
    ast.Eq: "equal", ast.NotEq: "not_equal",
}  # fmt: skip
_ON_OPTIONS: dict[type, Any] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Is: operator.is_, ast.IsNot: operator.is_not,
    ast.In: lambda a, b: a in b, ast.NotIn: lambda a, b: a not in b,
}  # fmt: skip
REDUCTIONS = ("sum", "mean", "max", "min")
# Each function's parameters, and how many of them it needs.
_PARAMETERS: dict[str, tuple[tuple[str, ...], int]] = {
    **{name: (("x", "y")[:count], count) for name, count in ARITY.items() if name != "cast"},
    **dict.fromkeys(REDUCTIONS, (("x", "axis", "keepdims"), 1)),
    **dict.fromkeys(("abs", "round", "square", "isnan"), (("x",), 1)),
    "where": (("condition", "x", "y"), 3),
    "clip": (("x", "min", "max"), 1),
    "matmul": (("x", "y"), 2),
    "astype": (("x", "dtype"), 2),
    "transpose": (("x", "axes"), 1),
}
_ALIASES = {"a_min": "min", "a_max": "max", "keepdim": "keepdims", "dim": "axis"}


def is_number(value: object) -> bool:
    return isinstance(value, Number)


def _literal_integer(value: object, what: str) -> int:
    if type(value) is not int:
        raise MisuseError(f"{what} must be a whole number that is written out")
    return value


def _axes(given: object, rank: int) -> list[int]:
    items = given if type(given) is tuple else [given]
    listed = [_literal_integer(each, "an axis") for each in items]
    if outside := [axis for axis in listed if not -rank <= axis < rank]:
        raise MisuseError(f"there is no axis {outside[0]} among {rank}")
    axes = [axis % rank for axis in listed]
    if len(set(axes)) < len(axes):
        raise MisuseError("an axis is named twice")
    return axes


class Interpreter(abc.ABC, Generic[Array]):
    """Besides arrays, the only values are constants: numbers, strings, None, dtypes and tuples."""

    def __init__(self, formula: Formula, signature: Signature, types: Mapping[str, str]) -> None:
        """All options of the signature must have values."""
        self.formula, self.signature, self.types = formula, signature, types
        self.promotion = Promotion(signature, types)
        self.names: dict[str, Any] = {name: DTypeName(dtype) for name, dtype in types.items()}
        for name, value in signature.constants.items():  # an absent tensor is there as a layout
            self.names[name] = value if isinstance(value, Number | str) else None
        self._assigned: dict[str, ast.stmt] = {}

    @abc.abstractmethod
    def lift(self, number: Number) -> Array: ...

    @abc.abstractmethod
    def shape(self, array: Array) -> tuple[Any, ...]: ...

    @abc.abstractmethod
    def kind(self, array: Array) -> TypeClass: ...

    @abc.abstractmethod
    def apply(self, operation: str, *arrays: Array) -> Array: ...

    @abc.abstractmethod
    def cast(self, array: Array, dtype: str) -> Array: ...

    @abc.abstractmethod
    def reduce(self, operation: str, array: Array, axes: Sequence[int]) -> Array: ...

    @abc.abstractmethod
    def index(self, array: Array, items: Sequence[Any]) -> Array:
        """There is an item for each axis, and a None for each new one."""

    @abc.abstractmethod
    def transpose(self, array: Array, axes: Sequence[int]) -> Array: ...

    @abc.abstractmethod
    def result(self, array: Array, argument: Argument, broadcasts: bool) -> Array: ...

    def named(self, array: Array, name: str) -> None:
        return

    def _array(self, value: Any) -> Array:
        if value is None:
            raise MisuseError("this is None; for an optional input write `a if has_NAME else b`")
        if isinstance(value, str | tuple | slice) or value is Ellipsis:
            raise MisuseError(f"{'a tuple' if type(value) is tuple else repr(value)} is no number")
        return self.lift(value) if is_number(value) else value

    def _operate(self, operation: str, *values: Any) -> Any:
        if operation != "matmul" and all(map(is_number, values)):
            if operation == "where":
                return values[1] if values[0] else values[2]
            if (number := fold(operation, *values)) is not None:
                return self.checked(number)
        return self.apply(operation, *map(self._array, values))

    def checked(self, number: Number) -> Number:
        if isinstance(number, int) and abs(number) >= 2**128:
            raise MisuseError("this integer is too large; write it as a float")
        return number

    def _reduction(self, name: str, x: Any, axis: Any = None, keepdims: Any = False) -> Any:
        array = self._array(x)
        rank = len(self.shape(array))
        if name in ("max", "min") and axis is not None and type(axis) is not tuple:
            if not rank:  # Python's max(a, b), as for two sizes
                return self._operate(f"{name}imum", x, axis)
            if type(axis) is not int:
                raise MisuseError(f"{name} takes an axis; for two operands, use {name}imum")
        if not isinstance(keepdims, int):
            raise MisuseError("keepdims is True or False")
        axes = sorted(range(rank) if axis is None else _axes(axis, rank))
        reduced = self.reduce(name, array, axes)
        items = [None if each in axes else slice(None) for each in range(rank)]
        return self.index(reduced, items) if keepdims else reduced

    def _transposed(self, x: Any, axes: Any = None) -> Array:
        rank = len(self.shape(array := self._array(x)))
        order = list(range(rank))[::-1] if axes is None else _axes(axes, rank)
        if len(order) != rank:
            raise MisuseError(f"transpose needs all {rank} axes")
        return self.transpose(array, order)

    def _clip(self, x: Any, **bounds: Any) -> Any:
        """As in NumPy, a bound outside the range of an integer dtype is ignored."""
        dtype = DTYPES[self.kind(self._array(x)).dtype]
        for name, operation, side in (("min", "maximum", -1), ("max", "minimum", 1)):
            bound, is_short = bounds.get(name), dtype.is_integer and dtype.size < 8
            if type(bound) is int and is_short and side * (bound - dtype.bounds[side > 0]) > 0:
                continue
            x = x if bound is None else self._operate(operation, x, bound)
        return x

    def _function(self, name: str, given: dict[str, Any]) -> Any:
        x = given["x"]
        if name in REDUCTIONS:
            return self._reduction(name, **given)
        match name:
            case "astype":
                if not isinstance(given["dtype"], str) or not (dtype := find_dtype(given["dtype"])):
                    raise MisuseError("a cast needs a dtype or a type variable")
                if dtype.is_packed:
                    raise MisuseError("a formula has no int4")
                return self.cast(self._array(x), dtype.name)
            case "transpose":
                return self._transposed(**given)
            case "clip":
                return self._clip(**given)
            case "square" | "isnan":
                return self._operate("multiply" if name == "square" else "not_equal", x, x)
        operands = (given[each] for each in _PARAMETERS[name][0])
        return self._operate({"abs": "absolute", "round": "rint"}.get(name, name), *operands)

    def _call(self, node: ast.Call) -> Any:
        match node.func:
            case ast.Attribute(value=ast.Name(id=module), attr=name) if self._is_module(module):
                receiver = []
            case ast.Attribute(value=value, attr=name):
                receiver = [self._visit(value)]
            case ast.Name(id=name):
                receiver = []
            case _:
                raise MisuseError("this is no function")
        dtype = self.types.get(name) or (name if find_dtype(name) and not receiver else None)
        if not dtype and name not in _PARAMETERS:
            hint = suggestion(name, [*_PARAMETERS, *self.types])
            if name == "int":
                hint = "; a cast names its width, as int32 does"
            raise self.formula.error(node.func, f"unknown function {name}{hint}")
        values = receiver + [self._visit(each) for each in node.args]
        if dtype:
            name, values = "astype", [*values, dtype]
        elif name == "transpose" and values[2:]:
            values = [values[0], tuple(values[1:])]
        parameters, needed = _PARAMETERS[name]
        given = dict(zip(parameters, values, strict=False))
        for keyword in node.keywords:
            key = _ALIASES.get(keyword.arg or "", keyword.arg or "**")
            if key not in parameters or key in given:
                trouble = f"gets {key} twice" if key in given else f"has no parameter {key}"
                raise self.formula.error(keyword, f"{name} {trouble}{suggestion(key, parameters)}")
            given[key] = self._visit(keyword.value)
        if len(values) > len(parameters) or not given.keys() >= set(parameters[:needed]):
            wanted = "a cast takes one value" if dtype else f"{name} takes {', '.join(parameters)}"
            raise MisuseError(wanted)
        return self._function(name, given)

    def _is_module(self, name: str) -> bool:
        return name in _MODULES and name not in self.names

    def _name(self, name: str, known: Mapping[str, Any]) -> Any:
        if name in known or name in _CONSTANTS:
            return known[name] if name in known else _CONSTANTS[name]
        if name in self.signature.arguments:
            raise MisuseError(f"the output {name} is read before it has a value")
        if dtype := find_dtype(name):
            return DTypeName(dtype.name)
        raise MisuseError(f"undefined name {name}{suggestion(name, [*known, *_CONSTANTS])}")

    def _attribute(self, value: Any, name: str) -> Any:
        rank = len(shape := self.shape(array := self._array(value)))
        if name == "mT" and rank >= 2:
            return self.transpose(array, [*range(rank - 2), rank - 1, rank - 2])
        if name not in ("T", "shape"):
            raise MisuseError(f"an array has .T, .shape and with two axes .mT, but no .{name}")
        return self._transposed(array) if name == "T" else shape

    def _subscript(self, value: Any, key: Any) -> Any:
        if type(value) is tuple:
            return value[_axes(_literal_integer(key, "an axis"), len(value))[0]]
        rank = len(self.shape(array := self._array(value)))
        items = list(key if type(key) is tuple else [key])
        if not (rests := [place for place, item in enumerate(items) if item is Ellipsis]):
            rests, items = [len(items)], [*items, Ellipsis]
        left = rank + 1 - sum(item is not None for item in items)
        if left < 0 or rests[1:]:
            raise MisuseError(f"these are too many indices for {rank} axes")
        items[rests[0] : rests[0] + 1] = [slice(None)] * left
        return self.index(array, items)

    def _condition(self, node: ast.expr) -> bool:
        if not isinstance(value := self._visit(node), Number | str | None):
            advice = "only an option can be a condition; for elements use where, &, | and ~"
            raise self.formula.error(node, advice)
        return bool(value)

    def _compare(self, node: ast.Compare) -> Any:
        if node.ops[1:]:
            raise MisuseError("comparisons cannot be chained; write (a < b) & (b < c)")
        how, left, right = type(node.ops[0]), *map(self._visit, (node.left, *node.comparators))
        is_option = any(isinstance(each, str | None) for each in (left, right))
        is_lookup = type(right) is tuple and isinstance(left, Number | str)
        if how in (ast.In, ast.NotIn) and not is_lookup:
            raise MisuseError("`in` takes an option and a list")
        if how in _ON_OPTIONS and (is_option or how not in _OPERATORS):
            return _ON_OPTIONS[how](left, right)
        return self._operate(_OPERATORS[how], left, right)

    def _evaluate(self, node: ast.expr) -> Any:
        visit = self._visit
        match node:
            case ast.Constant(value=value) if not isinstance(value, bytes | complex):
                return self.checked(value) if isinstance(value, int) else value
            case ast.Name(id=name):
                return self._name(name, self.names)
            case ast.Attribute(value=ast.Name(id=module), attr=name) if self._is_module(module):
                return self._name(name, {})
            case ast.Attribute(value=value, attr=name):
                return self._attribute(visit(value), name)
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return tuple(map(visit, items))
            case ast.Slice(lower=lower, upper=upper, step=step):
                return slice(*(each and visit(each) for each in (lower, upper, step)))
            case ast.Subscript(value=value, slice=key) if not isinstance(key, ast.List):
                return self._subscript(visit(value), visit(key))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return not self._condition(operand)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return visit(operand)
            case ast.UnaryOp(op=how, operand=operand):
                return self._operate(_OPERATORS[type(how)], visit(operand))
            case ast.BinOp(left=left, op=how, right=right):
                return self._operate(_OPERATORS[type(how)], visit(left), visit(right))
            case ast.BoolOp(op=how, values=values):
                return (all if isinstance(how, ast.And) else any)(map(self._condition, values))
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                return visit(body if self._condition(test) else otherwise)
            case ast.Compare():
                return self._compare(node)
            case ast.Call():
                return self._call(node)
        raise MisuseError("a formula has no such expression")

    def _visit(self, node: ast.expr) -> Any:
        try:
            return self._evaluate(node)
        except MisuseError as error:
            raise self.formula.error(node, str(error)) from None

    def _assign(self, statement: ast.stmt, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Tuple(elts=names) if type(value) is tuple and len(value) == len(names):
                for name, each in zip(names, value, strict=True):
                    self._assign(statement, name, each)
            case ast.Name(id=name):
                self.names[name], self._assigned[name] = value, statement
                if value is not None and not isinstance(value, Number | str | tuple):
                    self.named(self._array(value), name)
            case ast.Subscript(value=ast.Name(id=name), slice=key) if self._is_whole(name, key):
                argument = self.signature.arguments[name]
                stored = self.result(self._array(value), argument, broadcasts=True)
                self._assign(statement, target.value, stored)
            case _:
                raise MisuseError("only a name, or all of an output, can be assigned to")

    def _is_whole(self, name: str, key: ast.expr) -> bool:
        is_written = any(each.name == name for each in self.signature.written)
        return is_written and set(ast.unparse(key).strip("()").split(", ")) <= {":", "..."}

    def _execute(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets=targets, value=expression):
                value = self._visit(expression)
                for target in targets:
                    self._assign(statement, target, value)
            case ast.AugAssign(target=ast.Name(id=name) as target, op=how, value=expression):
                argument = self.signature.arguments.get(name)
                if argument and argument.role == "input" and name not in self._assigned:
                    raise MisuseError(f"{name} is an input; list it under `updates` to change it")
                operands = self._visit(target), self._visit(expression)
                self._assign(statement, target, self._operate(_OPERATORS[type(how)], *operands))
            case ast.If(test=test, body=body, orelse=otherwise):
                self._run(body if self._condition(test) else otherwise)
            case _:
                first = self.signature.written[0].name
                raise MisuseError(f"a formula has only assignments, such as `{first} = ...`")

    def _run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            try:
                self._execute(statement)
            except MisuseError as error:
                raise self.formula.error(statement, str(error)) from None

    def results(self) -> dict[str, Array]:
        """Runs the formula, and returns the values of the outputs and then of the updates."""
        self._run(self.formula.statements)
        found = {}
        for argument in self.signature.written:
            name = argument.name
            if name not in self._assigned:
                hint = suggestion(name, self._assigned.keys() - self.signature.arguments.keys())
                message = f"the formula gives the {argument.role} {name} no value{hint}"
                raise self.formula.error(self.formula.statements[-1], message)
            try:
                found[name] = self.result(self._array(self.names[name]), argument, broadcasts=False)
            except MisuseError as error:
                raise self.formula.error(self._assigned[name], str(error)) from None
        return found
