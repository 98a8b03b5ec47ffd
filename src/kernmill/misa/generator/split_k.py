"""The kernels around a split-K GEMM: one zeroes the sums, and one casts them to a narrow type."""

from .code import Code, Register, words
from .epilogue import narrow
from .views import open_buffer

THREADS = 256
ZEROED = 4  # elements for each thread
_HALVES = {"float16": 0x05040100, "bfloat16": 0x07060302}  # selectors of v_perm_b32


def _open(
    code: Code, tensor: str, elements: str, size: int, width: int
) -> tuple[Register, Register]:
    """The tensor's buffer and this thread's offset. The range check masks the last workgroup."""
    buffer, offset = open_buffer(code, tensor), code.vector(f"{tensor}_offset")
    code("s_mul_i32", buffer.part(2), code.argument("elements", elements), size)
    code("v_lshl_add_u32", offset, code.grid[0], THREADS.bit_length() - 1, code.thread)
    code("v_mul_lo_u32", offset, offset, size * width)
    return buffer, offset


def zero(code: Code, tensor: str, elements: str) -> None:
    buffer, offset = _open(code, tensor, elements, 4, ZEROED)
    zeros = code.vector("zeros", ZEROED)
    for word in range(ZEROED):
        code("v_mov_b32", zeros.part(word), 0)
    code(f"buffer_store_{words(4 * ZEROED)}", zeros, offset, buffer, 0, modifiers="offen")


def cast(code: Code, source: str, tensor: str, elements: str, dtype: str, width: int) -> None:
    sums, read = _open(code, source, elements, 4, width)
    buffer, write = _open(code, tensor, elements, 2, width)
    values = code.vector("values", width)
    for first in range(0, width, 4):
        part = values.part(first, min(width, 4))
        modifiers = f"offen offset:{4 * first}"
        code(f"buffer_load_{words(4 * part.size)}", part, read, sums, 0, modifiers=modifiers)
    for value in map(values.part, range(width)):
        narrow(code, value, value, dtype)
    for pair in range(width // 2):
        halves = values.part(2 * pair + 1), values.part(2 * pair)
        code("v_perm_b32", values.part(pair), *halves, code.constant("halves", _HALVES[dtype]))
    single = "short_d16_hi" if dtype == "bfloat16" else "short"
    name = words(2 * width) if width > 1 else single
    packed = values.part(0, max(width // 2, 1))
    code(f"buffer_store_{name}", packed, write, buffer, 0, modifiers="offen")
