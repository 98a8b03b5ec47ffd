"""Evaluates a formula with NumPy, as the reference of its kernel."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernmill_runtime.arrays import numpy_dtype
from kernmill_runtime.dtypes import DTYPES
from kernmill_runtime.signature import Argument, Signature

from ..operations import COMPARISONS, ROUNDINGS
from .interpreter import Interpreter
from .promotion import LITERAL, SCALAR, TENSOR, Number, TypeClass, type_class_of
from .syntax import Formula

Array = NDArray[Any]
_EXACT = ("where", "minimum", "maximum", "negative", "absolute")
_SINGLE = np.finfo(np.float32)


@dataclass(frozen=True, eq=False)
class _Value:
    """A float is held twice, both times in float64.

    `rounded` is what its own dtype would hold. It decides comparisons and casts, and where that
    dtype overflows or underflows. `precise` is what the kernel's result is measured against.
    """

    kind: TypeClass
    rounded: Array
    precise: Array


def _integer_power(base: Array, exponent: Array) -> Array:
    """A kernel cannot raise an error as NumPy does, so a negative power is rounded towards 0."""
    powers = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (base != 1) & (base != -1), np.zeros_like(powers), powers)


def _function(operation: str, is_float: bool) -> Callable[..., Any]:
    if operation == "erf":
        return np.vectorize(math.erf, [float])
    return _integer_power if operation == "power" and not is_float else getattr(np, operation)


def _to_integer(array: Array, dtype: str) -> Array:
    """A float that does not fit is converted to 32 or 64 bits, and then wraps."""
    if array.dtype.kind != "f" or dtype == "bool":
        return array.astype(dtype)
    if dtype == "uint64":
        return np.where(array < 0, array.astype(np.int64).astype(dtype), array.astype(dtype))
    return array.astype(np.int64 if dtype in ("int64", "uint32") else np.int32).astype(dtype)


class _NumPyInterpreter(Interpreter[_Value]):
    def __init__(
        self,
        formula: Formula,
        signature: Signature,
        types: Mapping[str, str],
        given: Mapping[str, Any],
        perturb: Callable[[Array], Array],
    ) -> None:
        super().__init__(formula, signature, types)
        self._perturb, self._given = perturb, given
        self.names |= {name: given[name] for name in signature.sizes}
        for name, argument in signature.arguments.items():
            if argument.role != "output":
                dtype = argument.dtype(types).name
                kind = self.promotion.argument(dtype, argument.shape is not None)
                array = np.asarray(given[name], float if kind.is_float else dtype)
                self.names[name] = self._value(kind, array, array)

    def _value(self, kind: TypeClass, rounded: Any, precise: Any) -> _Value:
        rounded, precise = np.asarray(rounded), np.asarray(precise)
        if kind.dtype == "float32":
            rounded = rounded.astype(np.float32).astype(float)
            is_normal = np.isfinite(rounded) & (np.abs(rounded) >= _SINGLE.tiny)
            precise = np.where(
                is_normal | ((rounded == 0) & (abs(precise) >= _SINGLE.tiny)), precise, rounded
            )
        return _Value(kind, rounded, precise)

    def _computed(self, kind: TypeClass, function: Callable[..., Any], *values: _Value) -> _Value:
        """Perturbs each result, which shows how much its rounding affects the outputs."""
        precise = np.asarray(function(*(each.precise for each in values)))
        if not kind.is_float:
            return _Value(kind, precise, precise)
        is_same = all(each.rounded is each.precise for each in values)
        rounded = precise if is_same else function(*(each.rounded for each in values))
        return self._value(kind, self._perturb(np.asarray(rounded)), self._perturb(precise))

    def _terms(self, value: _Value) -> _Value:
        """Perturbs each term of a sum, since with cancellation its error exceeds its own ulp."""
        return self._computed(value.kind, np.asarray, value)

    def _as(self, value: _Value, kind: TypeClass) -> _Value:
        if value.kind.dtype == kind.dtype:
            return _Value(kind, value.rounded, value.precise)
        if not kind.is_float:
            return _Value(kind, *[_to_integer(value.rounded, kind.dtype)] * 2)
        rounded = value.rounded.astype(kind.dtype).astype(float)
        has_precise = value.kind.is_float and value.kind.priority > LITERAL
        return self._value(kind, rounded, value.precise if has_precise else rounded)

    def lift(self, number: Number) -> _Value:
        is_huge = isinstance(number, int) and not -(2**63) <= number < 2**64
        array = np.asarray(float(number) if is_huge else number)
        return _Value(type_class_of(number), array, array)

    def shape(self, array: _Value) -> tuple[Any, ...]:
        return tuple(array.rounded.shape)

    def kind(self, array: _Value) -> TypeClass:
        return array.kind

    def checked(self, number: Number) -> Number:
        """Arithmetic on sizes can give any integer. One too large for a float becomes infinite."""
        if isinstance(number, float) or abs(number) < 2**1000:
            return number
        return math.inf if number > 0 else -math.inf

    def apply(self, operation: str, *arrays: _Value) -> _Value:
        if operation in ROUNDINGS and not arrays[0].kind.is_float:
            return arrays[0]
        conditions, arrays = ((arrays[0],), arrays[1:]) if operation == "where" else ((), arrays)
        kind = self.promotion.operands(operation, [each.kind for each in arrays])
        function, values = _function(operation, kind.is_float), [self._as(a, kind) for a in arrays]
        if operation in COMPARISONS:
            are_whole = not any(each.kind.is_float for each in arrays)
            truth = function(*(each.rounded for each in (arrays if are_whole else values)))
            return self._value(TypeClass("bool", kind.priority), truth, truth)
        if operation in _EXACT:
            tests = [each.rounded for each in conditions]
            kind = TypeClass(kind.dtype, max(kind.priority, SCALAR if conditions else LITERAL))
            rounded = function(*tests, *(each.rounded for each in values))
            return self._value(kind, rounded, function(*tests, *(each.precise for each in values)))
        if operation in (*ROUNDINGS, "floor_divide", "remainder"):
            return self._value(kind, *[function(*(each.rounded for each in values))] * 2)
        if operation == "matmul":
            values[0] = self._terms(values[0])
        return self._computed(kind, function, *values)

    def cast(self, array: _Value, dtype: str) -> _Value:
        priority = TENSOR if dtype == "float64" else max(array.kind.priority, SCALAR)
        kind = TypeClass(self.promotion.widened(dtype), priority)
        if kind.dtype == dtype:
            return self._as(array, kind)
        rounded = array.rounded.astype(np.float32).astype(numpy_dtype(dtype)).astype(float)
        # An error of one ulp before the rounding can become one ulp of the narrow type after it.
        error = self._perturb(rounded) - rounded
        moved = error * DTYPES[dtype].epsilon / DTYPES[kind.dtype].epsilon
        return _Value(kind, rounded, rounded + np.where(np.isfinite(moved), moved, 0))

    def reduce(self, operation: str, array: _Value, axes: Sequence[int]) -> _Value:
        kind = self.promotion.reduced(operation, array.kind)
        value = self._as(array, kind)

        def function(values: Array) -> Any:
            return getattr(np, "sum" if operation == "mean" else operation)(values, tuple(axes))

        if operation in ("max", "min"):
            return self._value(kind, function(value.rounded), function(value.precise))
        total = self._computed(kind, function, self._terms(value))
        count = math.prod(array.rounded.shape[each] for each in axes)
        return self.apply("divide", total, self.lift(count)) if operation == "mean" else total

    def index(self, array: _Value, items: Sequence[Any]) -> _Value:
        def plain(item: Any) -> Any:
            if isinstance(item, slice):
                return slice(plain(item.start), plain(item.stop), item.step)
            return int(item.rounded) if isinstance(item, _Value) else item

        key = (*map(plain, items), Ellipsis)
        return _Value(array.kind, array.rounded[key], array.precise[key])

    def transpose(self, array: _Value, axes: Sequence[int]) -> _Value:
        return _Value(array.kind, array.rounded.transpose(axes), array.precise.transpose(axes))

    def result(self, array: _Value, argument: Argument, broadcasts: bool) -> _Value:
        dtype, shape = argument.dtype(self.types), argument.shape_in(self._given)
        if broadcasts or not dtype.is_float:
            array = self.cast(array, dtype.name)
        elif not dtype.has_infinity:
            is_lost = np.isnan(self.cast(array, dtype.name).rounded)
            array = _Value(array.kind, array.rounded, np.where(is_lost, np.nan, array.precise))
        rounded, precise = (np.broadcast_to(a, shape) for a in (array.rounded, array.precise))
        return _Value(array.kind, rounded, precise)


def evaluate(
    formula: Formula,
    signature: Signature,
    types: Mapping[str, str],
    given: Mapping[str, Any],
    perturb: Callable[[Array], Array] = np.asarray,
) -> tuple[Array, ...]:
    """The outputs and then the updates. `given` has the arguments and the sizes."""
    with np.errstate(all="ignore"):
        results = _NumPyInterpreter(formula, signature, types, given, perturb).results()
    return tuple(each.precise for each in results.values())
