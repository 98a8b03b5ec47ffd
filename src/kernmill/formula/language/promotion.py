"""Type promotion. These are NumPy 2's rules, whichever NumPy is installed."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernmill_runtime.dtypes import DTYPES
from kernmill_runtime.signature import Signature

from ..operations import BITWISE, COMPARISONS, ON_FLOATS, SHIFTS, is_narrow
from .syntax import MisuseError

Number = bool | int | float
# A value's priority in promotion. A literal is weakly typed, like a Python number: it takes the
# other operand's dtype. A scalar is weak only beside a float tensor, which it would else widen.
LITERAL, SCALAR, TENSOR = range(3)
_NOT_ON_BOOLS = {"subtract": "^", "negative": "~"}
_ARITHMETIC_ON_LITERALS = ("add", "subtract", "multiply", "negative")
_BOOLS_AS_INT8 = ("floor_divide", "remainder", "power", *SHIFTS)


class TypeClass(NamedTuple):
    dtype: str
    priority: int = TENSOR

    @property
    def is_float(self) -> bool:
        return DTYPES[self.dtype].is_float


def type_class_of(number: Number) -> TypeClass:
    return TypeClass({bool: "bool", int: "int64", float: "float64"}[type(number)], LITERAL)


def computed_in(dtype: str) -> str:
    return "float32" if is_narrow(dtype) else dtype


def _promoted(first: str, second: str) -> str:
    a, b = sorted((DTYPES[first], DTYPES[second]), key=lambda each: (each.is_float, each.bits))
    if "bool" in (first, second):
        return first if second == "bool" else second
    if a.kind == b.kind:
        return b.name
    if b.is_float:
        return b.name if a.bits < 32 else "float64"
    signed, unsigned = (a, b) if a.kind == "int" else (b, a)
    bits = max(signed.bits, 2 * unsigned.bits)
    return f"int{bits}" if bits <= 64 else "float64"


def _common(kinds: Sequence[TypeClass]) -> str:
    has_floats = any(kind.is_float and kind.priority == TENSOR for kind in kinds)
    deciding = [kind.dtype for kind in kinds if kind.priority >= (TENSOR if has_floats else SCALAR)]
    dtype = functools.reduce(_promoted, deciding, "bool")
    for kind in kinds:
        if not DTYPES[dtype].is_float and (kind.is_float or dtype == "bool"):
            dtype = _promoted(dtype, kind.dtype)
    return dtype


class Promotion:
    """The rules for one choice of a kernel's types."""

    def __init__(self, signature: Signature, types: Mapping[str, str]) -> None:
        read = (a.dtype(types) for a in signature.arguments.values() if a.role != "output")
        # If all float inputs and some output are float64, everything is computed in float64.
        self._is_double = all(each.size == 8 for each in read if each.is_float) and any(
            each.dtype(types).name == "float64" for each in signature.written
        )

    def widened(self, dtype: str) -> str:
        return "float64" if self._is_double and DTYPES[dtype].is_float else computed_in(dtype)

    def argument(self, dtype: str, is_tensor: bool) -> TypeClass:
        return TypeClass(computed_in(dtype), TENSOR if is_tensor or dtype == "float64" else SCALAR)

    def operands(self, operation: str, kinds: Sequence[TypeClass]) -> TypeClass:
        """The type that the operands are converted to, and the result's unless it compares."""
        dtype, priority = _common(kinds), max(kind.priority for kind in kinds)
        is_float = DTYPES[dtype].is_float
        if (dtype, priority) == ("bool", LITERAL) and operation in _ARITHMETIC_ON_LITERALS:
            dtype = "int64"  # as Python's bools do
        if is_float and operation in (*BITWISE, *SHIFTS, "invert"):
            raise MisuseError(f"a bit operation takes integers or bools, and this is {dtype}")
        if dtype == "bool" and operation in _NOT_ON_BOOLS:
            raise MisuseError(f"bools have no `-`; use `{_NOT_ON_BOOLS[operation]}`, or cast them")
        if dtype == "bool" and operation in (*_BOOLS_AS_INT8, *COMPARISONS):
            dtype = "int8"
        elif not is_float and operation in ON_FLOATS:
            is_single = operation != "divide" and DTYPES[dtype].bits < 32
            dtype = "float32" if is_single else "float64"
        elif not is_float and operation in COMPARISONS and dtype != "uint64":
            has_literal = any(kind.priority == LITERAL for kind in kinds)
            dtype = "int64" if has_literal else dtype  # the literal need not fit the other dtype
        return TypeClass(self.widened(dtype), priority)

    def reduced(self, operation: str, kind: TypeClass) -> TypeClass:
        dtype = DTYPES[kind.dtype]
        if dtype.is_float or operation in ("max", "min"):
            return TypeClass(kind.dtype, max(kind.priority, SCALAR))
        summed = "uint64" if dtype.kind == "uint" else "int64"
        return TypeClass("float64" if operation == "mean" else summed, max(kind.priority, SCALAR))
