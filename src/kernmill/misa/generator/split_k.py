"""The kernels around a split-K GEMM: one zeroes the sums, and one casts them to a narrow type."""

from kernmill_runtime.dtypes import DTYPES

from .code import Code, Register, words
from .rounding import narrow, pack, store_name
from .views import open_buffer

THREADS = 256
ZEROED = 4  # elements for each thread


def _open(
    code: Code, tensor: str, elements: str, bits: int, width: int
) -> tuple[Register, Register]:
    """The tensor's buffer and this thread's offset. The range check masks the last workgroup."""
    buffer, offset = open_buffer(code, tensor), code.vector(f"{tensor}_offset")
    count = code.argument("elements", elements)
    if bits < 8:
        code("s_lshr_b32", buffer.part(2), count, 1)
    else:
        code("s_mul_i32", buffer.part(2), count, bits // 8)
    code("v_lshl_add_u32", offset, code.grid[0], THREADS.bit_length() - 1, code.thread)
    code("v_mul_lo_u32", offset, offset, bits * width // 8)
    return buffer, offset


def zero(code: Code, tensor: str, elements: str) -> None:
    buffer, offset = _open(code, tensor, elements, 32, ZEROED)
    zeros = code.vector("zeros", ZEROED)
    for word in range(ZEROED):
        code("v_mov_b32", zeros.part(word), 0)
    code(f"buffer_store_{words(4 * ZEROED)}", zeros, offset, buffer, 0, modifiers="offen")


def cast(code: Code, source: str, tensor: str, elements: str, dtype: str, width: int) -> None:
    bits = DTYPES[dtype].bits
    sums, read = _open(code, source, elements, 32, width)
    buffer, write = _open(code, tensor, elements, bits, width)
    values = code.vector("values", width)
    for first in range(0, width, 4):
        part = values.part(first, min(width, 4))
        modifiers = f"offen offset:{4 * first}"
        code(f"buffer_load_{words(4 * part.size)}", part, read, sums, 0, modifiers=modifiers)
    parts = [values.part(number) for number in range(width)]
    suffix, *_ = [narrow(code, value, dtype) for value in parts]
    packed = values.part(0, max(bits * width // 32, 1))
    if width > 1:
        pack(code, packed, parts, dtype)
    name = store_name(bits * width // 8) + (suffix if width == 1 else "")
    code(name, packed, write, buffer, 0, modifiers="offen")
