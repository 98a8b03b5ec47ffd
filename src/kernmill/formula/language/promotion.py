"""The dtype that an operation works in. These are NumPy 2's rules, whichever NumPy is installed."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernmill_runtime.dtypes import DTYPES
from kernmill_runtime.signature import Signature

from ..operations import BITWISE, COMPARISONS, ON_FLOATS, SHIFTS
from .syntax import MisuseError

Number = bool | int | float
# How firmly a value holds to its dtype. A literal takes that of the other operand, as a Python
# number does. A scalar does so only beside a float tensor, which it would otherwise widen.
LITERAL, SCALAR, TENSOR = range(3)
_NOT_ON_BOOLS = {"subtract": "^", "negative": "~"}
_COUNTING = ("add", "subtract", "multiply", "negative")
_BOOLS_AS_INT8 = ("floor_divide", "remainder", "power", *SHIFTS)


class Kind(NamedTuple):
    dtype: str
    firmness: int = TENSOR

    @property
    def is_float(self) -> bool:
        return DTYPES[self.dtype].is_float


def kind_of(number: Number) -> Kind:
    return Kind({bool: "bool", int: "int64", float: "float64"}[type(number)], LITERAL)


def computed_in(dtype: str) -> str:
    return "float32" if DTYPES[dtype].is_float and DTYPES[dtype].size < 4 else dtype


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


def _common(kinds: Sequence[Kind]) -> str:
    has_floats = any(kind.is_float and kind.firmness == TENSOR for kind in kinds)
    firm = [kind.dtype for kind in kinds if kind.firmness >= (TENSOR if has_floats else SCALAR)]
    dtype = functools.reduce(_promoted, firm, "bool")
    for kind in kinds:
        if not DTYPES[dtype].is_float and (kind.is_float or dtype == "bool"):
            dtype = _promoted(dtype, kind.dtype)
    return dtype


class Promotion:
    """For one choice of a kernel's types."""

    def __init__(self, signature: Signature, types: Mapping[str, str]) -> None:
        read = (a.dtype(types) for a in signature.arguments.values() if a.role != "output")
        # A result in float64 that no coarser float went into is held to float64's accuracy.
        self._is_double = all(each.size == 8 for each in read if each.is_float) and any(
            each.dtype(types).name == "float64" for each in signature.written
        )

    def widened(self, dtype: str) -> str:
        return "float64" if self._is_double and DTYPES[dtype].is_float else computed_in(dtype)

    def argument(self, dtype: str, is_tensor: bool) -> Kind:
        return Kind(computed_in(dtype), TENSOR if is_tensor or dtype == "float64" else SCALAR)

    def operands(self, operation: str, kinds: Sequence[Kind]) -> Kind:
        """What the operands are converted to. It is the result's kind too, but for a comparison."""
        dtype, firmness = _common(kinds), max(kind.firmness for kind in kinds)
        is_float = DTYPES[dtype].is_float
        if (dtype, firmness) == ("bool", LITERAL) and operation in _COUNTING:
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
            has_literal = any(kind.firmness == LITERAL for kind in kinds)
            dtype = "int64" if has_literal else dtype  # which need not fit the other's dtype
        return Kind(self.widened(dtype), firmness)

    def reduced(self, operation: str, kind: Kind) -> Kind:
        dtype = DTYPES[kind.dtype]
        if dtype.is_float or operation in ("max", "min"):
            return Kind(kind.dtype, max(kind.firmness, SCALAR))
        summed = "uint64" if dtype.kind == "uint" else "int64"
        return Kind("float64" if operation == "mean" else summed, max(kind.firmness, SCALAR))
