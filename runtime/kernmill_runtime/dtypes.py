"""The one table of dtype facts. Sizes, ranges and encodings are computed from a dtype's row.

A new dtype needs a row in `DTYPES`. If it is narrower than 32 bits and CUDA has a type for it, that
type and its header go in `_NARROW` in kernmill/backends/cuda/unit.py. A float must have IEEE 754's
exponent bias, and also its infinities unless its name ends in "fn". docs/architecture.md lists what
another encoding needs.
"""

import math
from typing import NamedTuple


class DType(NamedTuple):
    name: str
    short: str  # as in variant ids
    kind: str  # "bool", "int", "uint" or "float"
    bits: int
    fraction_bits: int
    code: str | None  # the struct module's code for a scalar; None if it cannot be one
    c: str  # the C backend defines the types that start with kernmill_
    triton: str  # in a Triton signature
    dlpack: int  # DLPack's type code
    triton_alias: str = ""  # its name in `triton.language`, if that is another

    @property
    def size(self) -> int:
        """The bytes of one element of the array that holds this dtype."""
        return max(self.bits // 8, 1)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_packed(self) -> bool:
        return self.bits < 8

    @property
    def held_in(self) -> str:
        """The dtype of an array of this type."""
        return "uint8" if self.is_packed else self.name

    @property
    def triton_type(self) -> str:
        return f"tl.{self.triton_alias or self.held_in}"

    def held_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], (shape[-1] + 1) // 2) if self.is_packed else shape

    @property
    def epsilon(self) -> float:
        return 2.0**-self.fraction_bits

    @property
    def least_exponent(self) -> int:
        """The exponent of a float type's smallest normal value."""
        return 2 - (1 << (self.bits - 2 - self.fraction_bits))

    @property
    def smallest(self) -> float:
        """The least positive value of a float type."""
        return math.ldexp(1, self.least_exponent - self.fraction_bits)

    @property
    def has_infinity(self) -> bool:
        return self.is_float and not self.name.endswith("fn")

    @property
    def largest_encoding(self) -> int:
        """The bit pattern of a float type's largest finite value."""
        reserved = 1 << self.fraction_bits if self.has_infinity else 1
        return (1 << self.bits - 1) - 1 - reserved

    @property
    def bounds(self) -> tuple[int, int]:
        """The minimum and the maximum of an integer or bool type."""
        if self.kind == "bool":
            return 0, 1
        half = 1 << self.bits - 1
        return (-half, half - 1) if self.kind == "int" else (0, 2 * half - 1)

    def convert(self, number: float) -> float:
        """Returns `number` as a value of this type. Raises TypeError or OverflowError."""
        if self.is_float:
            return self._round(number)[0]
        if not isinstance(number, int):
            raise TypeError(f"must be an integer, not {number!r}")
        least, greatest = self.bounds
        if not least <= number <= greatest:
            raise self._overflow(number)
        return number

    def encode(self, number: float) -> int:
        """The bits of a number that `convert` accepts."""
        return self._round(number)[1] if self.is_float else int(number) % (1 << self.bits)

    def _overflow(self, number: float) -> OverflowError:
        is_long = isinstance(number, int) and number.bit_length() > 256
        return OverflowError(f"is {'huge' if is_long else number}, which does not fit {self.name}")

    def _round(self, given: float) -> tuple[float, int]:
        """The nearest value, ties to even, and its encoding."""
        try:
            number = float(given)
        except OverflowError:
            raise self._overflow(given) from None
        sign = (math.copysign(1, number) < 0) << self.bits - 1
        if math.isfinite(number):
            exponent = max(math.frexp(number or self.smallest)[1] - 1, self.least_exponent)
            units = round(math.ldexp(abs(number), self.fraction_bits - exponent))
            # A normal value's leading bit carries into the exponent, which is why that starts at 0.
            encoding = (exponent - self.least_exponent << self.fraction_bits) + units
            if encoding <= self.largest_encoding:
                value = math.ldexp(units, exponent - self.fraction_bits)
                return math.copysign(value, number), sign | encoding
        elif math.isnan(number):
            return number, sign | self.largest_encoding + 1 | 1 << self.fraction_bits - 1
        elif self.has_infinity:
            return number, sign | self.largest_encoding + 1
        raise self._overflow(given)


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("bool", "bool", "bool", 8, 0, "?", "_Bool", "u1", 6, "int1"),
        DType("int4", "i4", "int", 4, 0, None, "kernmill_int4", "u8", 0),
        DType("int8", "i8", "int", 8, 0, "b", "int8_t", "i8", 0),
        DType("int16", "i16", "int", 16, 0, "h", "int16_t", "i16", 0),
        DType("int32", "i32", "int", 32, 0, "i", "int32_t", "i32", 0),
        DType("int64", "i64", "int", 64, 0, "q", "int64_t", "i64", 0),
        DType("uint8", "u8", "uint", 8, 0, "B", "uint8_t", "u8", 1),
        DType("uint16", "u16", "uint", 16, 0, "H", "uint16_t", "u16", 1),
        DType("uint32", "u32", "uint", 32, 0, "I", "uint32_t", "u32", 1),
        DType("uint64", "u64", "uint", 64, 0, "Q", "uint64_t", "u64", 1),
        DType("float16", "f16", "float", 16, 10, "e", "_Float16", "fp16", 2),
        DType("bfloat16", "bf16", "float", 16, 7, "H", "kernmill_bfloat16", "bf16", 4),
        DType("float32", "f32", "float", 32, 23, "f", "float", "fp32", 2),
        DType("float64", "f64", "float", 64, 52, "d", "double", "fp64", 2),
        DType("float8_e4m3fn", "e4m3", "float", 8, 3, "B", "kernmill_float8_e4m3fn", "fp8e4nv", 10,
              "float8e4nv"),
        DType("float8_e5m2", "e5m2", "float", 8, 2, "B", "kernmill_float8_e5m2", "fp8e5", 12,
              "float8e5"),
    )
}  # fmt: skip

_SPELLINGS = {
    spelling: dtype
    for dtype in DTYPES.values()
    for spelling in (dtype.name, dtype.short, dtype.triton)
} | {
    "u8": DTYPES["uint8"],  # which is also how Triton holds int4
    "half": DTYPES["float16"],
    "float": DTYPES["float32"],
    "double": DTYPES["float64"],
    "float8_e4m3": DTYPES["float8_e4m3fn"],
}


def find_dtype(spelling: str) -> DType | None:
    """The dtype that `spelling` names, by its full name or a usual short one."""
    return _SPELLINGS.get(spelling.lower())


class DTypeName(str):
    """A dtype's name that equals its other spellings, so that `T == "fp16"` can hold."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and find_dtype(other) is find_dtype(self)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__
