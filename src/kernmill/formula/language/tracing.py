"""Traces a formula into a graph, which also checks its shapes and dtypes."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernmill_runtime.dtypes import DTYPES
from kernmill_runtime.signature import Argument, Signature

from ..operations import COMPARISONS, ROUNDINGS
from ..sizes import ONE, ZERO, Shape, Size, product, shown, unbracketed
from .graph import Graph, GraphBuilder, Node, axis
from .interpreter import Interpreter, is_number
from .promotion import LITERAL, SCALAR, TENSOR, Number, TypeClass, type_class_of
from .shapes import Shapes
from .syntax import Formula, MisuseError

_COMBINING = {"sum": "add", "mean": "add", "max": "maximum", "min": "minimum"}
_MAX_FACTORS = 8
_ON_SIZES: dict[str, Any] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "negative": lambda size: size * -1,
    "minimum": lambda a, b: Size.opaque(f"min({a}, {b})"),
    "maximum": lambda a, b: Size.opaque(f"max({a}, {b})"),
}


@dataclass(frozen=True, eq=False)
class _Traced:
    node: Node
    priority: int = TENSOR
    size: Size | None = None  # of an integer that is known before the launch

    @property
    def kind(self) -> TypeClass:
        return TypeClass(self.node.dtype, self.priority)


def _strides(shape: Shape, is_transposed: bool) -> Shape:
    if not is_transposed:
        return tuple(product(shape[place + 1 :]) for place in range(len(shape)))
    return (*_strides(shape, False)[:-2], ONE, shape[-2])


class _TracingInterpreter(Interpreter[_Traced]):
    def __init__(self, formula: Formula, signature: Signature, types: Mapping[str, str]) -> None:
        super().__init__(formula, signature, types)
        self.shapes, self._make = Shapes(signature, types), GraphBuilder()
        self.labels: dict[Node, str] = {}
        self.products: dict[Node, tuple[Node, Node]] = {}
        self.names |= {name: self._of_size(self.shapes.sizes[name]) for name in signature.sizes}
        for argument in signature.arguments.values():
            if argument.role != "output":
                self.names[argument.name] = self._argument(argument)

    def _argument(self, argument: Argument) -> _Traced:
        name, dtype = argument.name, argument.dtype(self.types).name
        kind = self.promotion.argument(dtype, argument.shape is not None)
        if argument.shape is None:
            node = self._make.node("scalar", kind.dtype, (), detail=name)
            return _Traced(node, kind.priority, self.shapes.sizes.get(name))
        shape = self.shapes.of(argument)
        layout = name, _strides(shape, argument.is_transposed)
        node = self._make.node("tensor", dtype, shape, detail=layout)
        return _Traced(self._make.cast(node, kind.dtype))

    def _of_size(self, size: Size) -> Any:
        if size.constant is not None:
            return size.constant
        return _Traced(self._make.node("size", "int64", (), detail=size), LITERAL, size)

    def lift(self, number: Number) -> _Traced:
        node = self._make.node("constant", type_class_of(number).dtype, (), detail=number)
        return _Traced(node, LITERAL, Size.of(number) if type(number) is int else None)

    def shape(self, array: _Traced) -> tuple[Any, ...]:
        return tuple(map(self._of_size, array.node.shape))

    def kind(self, array: _Traced) -> TypeClass:
        return array.kind

    def named(self, array: _Traced, name: str) -> None:
        self.labels.setdefault(array.node, name)

    def _as(self, array: _Traced, dtype: str) -> Node:
        """Casts an operand. As in NumPy, a literal integer must fit the dtype."""
        size = array.size if array.priority == LITERAL and DTYPES[dtype].is_integer else None
        if size is not None and (size.constant is not None or dtype != "int64"):
            least, greatest = DTYPES[dtype].bounds
            message = f"{unbracketed(size)} does not fit {dtype}; cast the other operand"
            self.shapes.at_least(size - least, 0, message)
            self.shapes.at_least(size * -1 + greatest, 0, message)
        return self._make.cast(array.node, dtype)

    def _where(self, condition: _Traced, *choices: _Traced) -> _Traced:
        kind = self.promotion.operands("where", [each.kind for each in choices])
        shape = self.shapes.broadcast(*(each.node.shape for each in (condition, *choices)))
        test = self._make.cast(condition.node, "bool")
        nodes = (self._as(each, kind.dtype) for each in choices)
        node = self._make.elementwise("where", shape, test, *nodes)
        return _Traced(node, max(kind.priority, SCALAR))

    def _compare_mixed_signs(self, operation: str, shape: Shape, arrays: Sequence[_Traced]) -> Node:
        """Compares a uint64 with a signed integer. No dtype holds both ranges."""
        make = self._make
        place, signed = next((n, a) for n, a in enumerate(arrays) if a.node.dtype != "uint64")
        unsigned = (make.cast(each.node, "uint64") for each in arrays)
        zero = make.constant(0, signed.node.dtype)
        is_negative = make.elementwise("less", signed.node.shape, signed.node, zero)
        holds = operation == "not_equal" or operation.startswith(("less", "greater")[place])
        compared = make.elementwise(operation, shape, *unsigned)
        return make.elementwise("where", shape, is_negative, make.constant(holds, "bool"), compared)

    def _matmul(self, left: _Traced, right: _Traced) -> _Traced:
        first, second = left.node.shape, right.node.shape
        if not first or not second:
            raise MisuseError("`@` takes no scalar")
        if (reason := self.shapes.difference(first[-1], second[-2:][0])) is not None:
            operands = f"{shown(first)} @ {shown(second)}"
            raise MisuseError(f"{operands} has inner sizes that differ{reason}")
        dtype = self.promotion.operands("matmul", [left.kind, right.kind]).dtype
        left, right = (_Traced(self._make.cast(each.node, dtype)) for each in (left, right))
        whole, matrices = slice(None), (left.node, right.node)
        if second[1:]:  # both become [..., m, n, k]
            rank = len(second)
            right = self.transpose(right, [*range(rank - 2), rank - 1, rank - 2])
            if first[1:]:
                self.shapes.broadcast(first[:-2], second[:-2])
                left = self.index(left, [*[whole] * len(first[1:]), None, whole])
                right = self.index(right, [*[whole] * (rank - 2), None, whole, whole])
        terms = self.apply("multiply", left, right)
        node = self._make.reduced("add", terms.node, 1)
        if first[1:] and second[1:] and node.operation == "reduce":
            self.products[node] = matrices
        return _Traced(node)

    def _power_of_sizes(self, base: _Traced, exponent: _Traced) -> _Traced:
        """A small constant power stays a size. Any other may not fit int64, and is a float."""
        assert base.size and exponent.size
        if (count := exponent.size.constant) is not None and 0 <= count <= _MAX_FACTORS:
            return self._array(self._of_size(product([base.size] * count)))
        floats = (_Traced(self._make.cast(a.node, "float64"), LITERAL) for a in (base, exponent))
        return self.apply("power", *floats)

    def apply(self, operation: str, *arrays: _Traced) -> _Traced:
        if operation in ("where", "matmul"):
            return self._where(*arrays) if operation == "where" else self._matmul(*arrays)
        if operation in ROUNDINGS and not arrays[0].kind.is_float:
            return arrays[0]
        if operation == "power" and all(a.size and a.priority == LITERAL for a in arrays):
            return self._power_of_sizes(*arrays)
        kind = self.promotion.operands(operation, [each.kind for each in arrays])
        shape = self.shapes.broadcast(*(each.node.shape for each in arrays))
        sizes = [each.size for each in arrays]
        size = None
        may_wrap = DTYPES[kind.dtype].size < 4
        if operation in _ON_SIZES and None not in sizes and not may_wrap:
            if operation in ("floor_divide", "remainder") and sizes[1] == ZERO:
                raise MisuseError("this divides by zero")
            size = _ON_SIZES[operation](*sizes)
            if kind.priority == LITERAL:
                return self._array(self._of_size(size))
        kinds = {DTYPES[each.node.dtype].kind for each in arrays}
        has_uint64 = any(each.node.dtype == "uint64" for each in arrays)
        is_unsigned = any(each.size and (each.size.constant or 0) > 0 for each in arrays)
        if operation in COMPARISONS and has_uint64 and "int" in kinds and not is_unsigned:
            return _Traced(self._compare_mixed_signs(operation, shape, arrays), kind.priority)
        nodes = (self._as(each, kind.dtype) for each in arrays)
        return _Traced(self._make.elementwise(operation, shape, *nodes), kind.priority, size)

    def cast(self, array: _Traced, dtype: str) -> _Traced:
        node = self._make.cast(self._make.cast(array.node, dtype), self.promotion.widened(dtype))
        return _Traced(node, TENSOR if dtype == "float64" else max(array.priority, SCALAR))

    def reduce(self, operation: str, array: _Traced, axes: Sequence[int]) -> _Traced:
        shape, kind = array.node.shape, self.promotion.reduced(operation, array.kind)
        order = [*(each for each in range(len(shape)) if each not in axes), *axes]
        moved = self._make.cast(self.transpose(array, order).node, kind.dtype)
        total = _Traced(self._make.reduced(_COMBINING[operation], moved, len(axes)), kind.priority)
        count = product(shape[each] for each in axes)
        if operation in ("max", "min"):
            self.shapes.at_least(count, 1, f"an empty axis has no {operation}")
        if operation == "mean":
            return self.apply("divide", total, self._array(self._of_size(count)))
        return total

    def _position(self, item: Any, length: Size) -> Size:
        """An index as a size. One that is always negative counts from the end."""
        size = self.lift(item).size if is_number(item) else getattr(item, "size", None)
        if not isinstance(size, Size):
            raise MisuseError("an index is made of whole numbers, sizes and integer scalars")
        if size.terms and all(number < 0 for _, number in size.terms):
            self.shapes.at_least(size * -1, 1, "")
            return size + length
        return size

    def _sliced(self, item: slice, length: Size) -> tuple[Size, Size, int]:
        """The slice's first index, length and step."""
        step = 1 if item.step is None else item.step
        if type(step) is not int or not step:
            raise MisuseError(
                "a slice's step must be a whole number that is written out, and not 0"
            )
        ends = [ZERO, length] if step > 0 else [length - 1, ZERO - 1]
        for place, given in enumerate((item.start, item.stop)):
            if given is not None:
                end, least, most = self._position(given, length), -(step < 0), length - (step < 0)
                if end.constant is not None and most.constant is not None:
                    end = Size.of(min(max(end.constant, least), most.constant))
                message = f"this slice does not lie inside an axis of {unbracketed(length)}"
                self.shapes.at_least(end, 0 if step > 0 else -1, message)
                self.shapes.at_least(most - end, 0, message)
                ends[place] = end
        span = ends[1] - ends[0] if step > 0 else ends[0] - ends[1]
        if item.start is not None and item.stop is not None:
            self.shapes.at_least(span, 0, "this slice ends before it starts")
        return ends[0], (span + abs(step) - 1) // abs(step), step

    def index(self, array: _Traced, items: Sequence[Any]) -> _Traced:
        lengths, shape, indices = iter(array.node.shape), list[Size](), []
        for item in items:
            if item is None:
                shape.append(ONE)
            elif isinstance(item, slice):
                start, count, step = self._sliced(item, next(lengths))
                indices.append(start + axis(len(shape)) * step)
                shape.append(count)
            else:
                indices.append(place := self._position(item, length := next(lengths)))
                message = f"this index lies outside an axis of {unbracketed(length)}"
                self.shapes.at_least(place, 0, message)
                self.shapes.at_least(length - place, 1, message)
        return _Traced(self._make.view(array.node, tuple(shape), indices), array.priority)

    def transpose(self, array: _Traced, axes: Sequence[int]) -> _Traced:
        shape = tuple(array.node.shape[each] for each in axes)
        indices = [axis(list(axes).index(each)) for each in range(len(axes))]
        return _Traced(self._make.view(array.node, shape, indices), array.priority)

    def result(self, array: _Traced, argument: Argument, broadcasts: bool) -> _Traced:
        own, wanted = array.node.shape, self.shapes.of(argument)
        pairs = list(zip(own[::-1], wanted[::-1], strict=False))
        reasons = [self.shapes.difference(*pair) for pair in pairs if pair[0] != ONE]
        can_broadcast = len(own) <= len(wanted) and all(reason is None for reason in reasons)
        is_equal = len(own) == len(wanted) and all(a != ONE or b == ONE for a, b in pairs)
        if not can_broadcast or not (broadcasts or is_equal or not own):
            advice = f"; to broadcast it, write {argument.name}[...] = " if can_broadcast else ""
            raise MisuseError(
                f"{argument.name} is {argument.declaration}, but this has the shape {shown(own)}"
                + (advice or next(filter(None, reasons), ""))
            )
        node = self._make.expanded(array.node, wanted)
        stored = self._make.cast(node, argument.dtype(self.types).name)
        return self.cast(_Traced(node), stored.dtype) if broadcasts else _Traced(stored)


def trace(formula: Formula, signature: Signature, types: Mapping[str, str]) -> Graph:
    """All options of the signature must have values. Raises FormulaError."""
    tracing = _TracingInterpreter(formula, signature, types)
    results = {name: each.node for name, each in tracing.results().items()}
    shapes = tracing.shapes
    return Graph(results, tracing.labels, tracing.products, shapes.sizes, list(shapes.conditions))
