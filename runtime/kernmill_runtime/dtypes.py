"""The one table of dtype facts."""

import math
import struct
from typing import NamedTuple


class DType(NamedTuple):
    name: str
    short: str
    kind: str  # "bool", "int", "uint" or "float"
    size: int
    fraction_bits: int
    code: str | None  # the struct module's code for a scalar; None if it cannot be one
    c: str | None
    triton: str

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def epsilon(self) -> float:
        return 2.0**-self.fraction_bits

    @property
    def smallest(self) -> float:
        """The least positive value of a float type."""
        exponent_bits = 8 * self.size - 1 - self.fraction_bits
        return math.ldexp(1, 2 - (1 << (exponent_bits - 1)) - self.fraction_bits)

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value of a type that is no float."""
        if self.kind == "bool":
            return 0, 1
        half = 1 << (8 * self.size - 1)
        return (-half, half - 1) if self.kind == "int" else (0, 2 * half - 1)

    def convert(self, number: float) -> float:
        """Returns `number` as a value of this type. Raises TypeError or OverflowError."""
        if self.is_float:
            return self._round(float(number))
        if not isinstance(number, int):
            raise TypeError(f"must be an integer, not {number!r}")
        least, greatest = self.bounds
        if not least <= number <= greatest:
            raise OverflowError(f"is {number}, which does not fit {self.name}")
        return number

    def _round(self, number: float) -> float:
        try:
            if self.name == "bfloat16":
                return _round_to_bfloat16(number)
            code = f"={self.code}"
            return float(struct.unpack(code, struct.pack(code, number))[0])
        except OverflowError:
            raise OverflowError(f"is {number}, which does not fit {self.name}") from None


def _round_to_bfloat16(number: float) -> float:
    if number == 0 or not math.isfinite(number):
        return number
    last_place = max(math.frexp(number)[1] - 8, -133)
    rounded = math.ldexp(round(math.ldexp(number, -last_place)), last_place)
    if abs(rounded) >= 2.0**128:
        raise OverflowError
    return math.copysign(rounded, number)


def bfloat16_bits(number: float) -> int:
    """The encoding of a number that is already rounded to bfloat16."""
    return int(struct.unpack("=I", struct.pack("=f", number))[0]) >> 16


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("bool", "bool", "bool", 1, 0, "?", "_Bool", "u1"),
        DType("int8", "i8", "int", 1, 0, "b", "int8_t", "i8"),
        DType("int16", "i16", "int", 2, 0, "h", "int16_t", "i16"),
        DType("int32", "i32", "int", 4, 0, "i", "int32_t", "i32"),
        DType("int64", "i64", "int", 8, 0, "q", "int64_t", "i64"),
        DType("uint8", "u8", "uint", 1, 0, "B", "uint8_t", "u8"),
        DType("uint16", "u16", "uint", 2, 0, "H", "uint16_t", "u16"),
        DType("uint32", "u32", "uint", 4, 0, "I", "uint32_t", "u32"),
        DType("uint64", "u64", "uint", 8, 0, "Q", "uint64_t", "u64"),
        DType("float16", "f16", "float", 2, 10, "e", "_Float16", "fp16"),
        DType("bfloat16", "bf16", "float", 2, 7, "H", None, "bf16"),
        DType("float32", "f32", "float", 4, 23, "f", "float", "fp32"),
        DType("float64", "f64", "float", 8, 52, "d", "double", "fp64"),
        DType("float8_e4m3fn", "e4m3", "float", 1, 3, None, None, "fp8e4nv"),
        DType("float8_e5m2", "e5m2", "float", 1, 2, None, None, "fp8e5"),
    )
}

_SPELLINGS = {
    spelling: dtype
    for dtype in DTYPES.values()
    for spelling in (dtype.name, dtype.short, dtype.triton)
} | {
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
