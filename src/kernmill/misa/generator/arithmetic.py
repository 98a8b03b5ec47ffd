"""Emits index arithmetic, in as few instructions as its constants allow."""

from collections.abc import Iterable
from typing import NamedTuple

from .code import Code, Register, Scalar

# A number in mixed radix: the radix and the weight of each digit, from the lowest on.
DigitWeights = Iterable[tuple[int, int]]

_SMALL_SHIFT = 20  # divides exactly while a number times its divisor is below 2**20


class Divisor(NamedTuple):
    """For 0 <= n < 2**31, n // size is (n + mulhi(n, magic)) >> shift."""

    size: Scalar
    magic: Scalar
    shift: Scalar


def _log2(number: Scalar) -> int | None:
    if isinstance(number, int) and number.bit_count() == 1:
        return number.bit_length() - 1
    return None


def magic_number(size: str) -> str:
    whole = size if size.isidentifier() else f"({size})"
    return f"2 ** 32 * (next_pow2({size}) - {whole}) // {whole} + 1"


def magic_shift(code: Code, name: str, size: Scalar) -> Register:
    shift = code.scalar(f"{name}_shift")
    code("s_lshl1_add_u32", shift, size, -1, comment=f"ceil(log2({name}))")
    code("s_flbit_i32_b32", shift, shift)
    code("s_sub_u32", shift, 31, shift)
    return shift


def divisor(code: Code, name: str, size: str) -> Divisor:
    """The divisor for a size. The host computes its magic number, and passes it as an argument."""
    value = code.argument(name, size)
    magic = code.argument(f"{name}_magic", magic_number(size), "uint32")
    if f"s_{name}_shift" not in code.registers:
        with code.redirect():
            magic_shift(code, name, value)
    return Divisor(value, magic, code.scalar(f"{name}_shift"))


def divide_scalar(code: Code, number: Scalar, by: Divisor, *names: str) -> list[Register]:
    """The quotient and the remainder, in registers of these names."""
    quotient, remainder = map(code.scalar, names)
    code("s_mul_hi_u32", quotient, number, by.magic)
    code("s_add_u32", quotient, quotient, number)
    code("s_lshr_b32", quotient, quotient, by.shift)
    code("s_mul_i32", remainder, quotient, by.size)
    code("s_sub_u32", remainder, number, remainder)
    return [quotient, remainder]


def divide(
    code: Code, quotient: Register, remainder: Register, number: Register, by: Divisor
) -> None:
    code("v_mul_hi_u32", quotient, number, by.magic)
    code("v_add_u32", quotient, quotient, number)
    code("v_lshrrev_b32", quotient, by.shift, quotient)
    code("v_mul_lo_u32", remainder, quotient, by.size)
    code("v_sub_u32", remainder, number, remainder)


def scale(code: Code, into: Register, number: Register, factor: Scalar, plus: Scalar = 0) -> None:
    """into = number * factor + plus. With a constant factor, both are below 2**24."""
    shift, product = _log2(factor), into if plus == 0 else code.vector("product")
    if shift is not None and plus != 0:
        code("v_lshl_add_u32", into, number, shift, plus)
        return
    if shift is not None:
        code("v_lshlrev_b32", product, shift, number)
    else:
        multiply = "v_mul_u32_u24" if isinstance(factor, int) else "v_mul_lo_u32"
        code(multiply, product, factor, number)
    if plus != 0:
        code("v_add_u32", into, plus, product)


def _digit(code: Code, number: Register, below: int, radix: int) -> Register:
    """number // below % radix, for a number below 1,024."""
    digit, start, width = code.vector("digit"), _log2(below), _log2(radix)
    if start is not None and width is not None:
        code("v_bfe_u32", digit, number, start, width)
        return digit
    above = code.vector("product")
    for into, size in ((above, below * radix), (digit, below)):
        code("v_mul_u32_u24", into, -(-(1 << _SMALL_SHIFT) // size), number)
        code("v_lshrrev_b32", into, _SMALL_SHIFT, into)
    code("v_mul_u32_u24", above, radix, above)
    code("v_sub_u32", digit, digit, above)
    return digit


def weighted_digits(
    code: Code, into: Register, number: Register, weights: DigitWeights, plus: Scalar = 0
) -> Register:
    """into = plus + the sum of each digit of the number times its weight.

    With the weights [(4, 16), (2, 1)], the number 6 has the digits 2 and 1, and gives 2 * 16 + 1.
    """
    terms: list[tuple[int, int, int]] = []
    below = 1
    for radix, weight in weights:
        start, width, worth = terms[-1] if terms else (0, 0, 0)
        if start * width == below and worth * width == weight:  # the two digits merge
            terms[-1] = start, width * radix, worth
        elif radix > 1 and weight:
            terms.append((below, radix, weight))
        below *= radix
    for start, radix, weight in terms:
        scale(code, into, _digit(code, number, start, radix), weight, plus)
        plus = into
    if not terms:
        code("v_mov_b32", into, plus)
    return into
