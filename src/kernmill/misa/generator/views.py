"""A tensor viewed as a matrix, and the code that computes the address of an element.

An index along gemm_m, gemm_n or gemm_k is a mixed-radix number, with digits such as image, row and
column. Each digit adds its stride to the address, and some move a window over the image.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .arithmetic import Divisor, divide, divisor, scale
from .code import Code, Register, Scalar

# The size of every buffer. Past it a load gives zeros and a store is dropped, so masking an access
# takes no branch.
OUTSIDE = "0x80000000"
# The last word of a buffer's descriptor: a format, and on RDNA also the range check in bytes.
_RAW_WORDS, _RAW_WORDS_ON_RDNA = "0x20000", "0x31014000"


class SizeOperand(NamedTuple):
    name: str
    value: str  # an expression in the convolution's sizes


class Move(NamedTuple):
    """The digit times `step`, plus `origin`, is added to a coordinate in the image."""

    axis: str  # "h" or "w"
    step: Scalar = 1
    origin: Scalar = 0


class Digit(NamedTuple):
    size: SizeOperand | Divisor | int | None  # a constant is a power of two; the highest needs none
    stride: Scalar  # in bytes; with a move, that of the coordinate
    move: Move | None = None


class Contiguity(NamedTuple):
    """The direction in which a view's elements are contiguous in memory."""

    is_across: bool  # along the view's `across`, or else along its rows
    length: str = "1"  # the width of an access must divide it
    most: int = 0  # elements in one access; 0 for as many as fit


class MatrixView(NamedTuple):
    tensor: str
    group_stride: Scalar
    rows: Sequence[Digit]  # the lowest first
    across: Sequence[Digit]  # gemm_k for an operand, and gemm_n for the result
    run: Contiguity
    taps: Sequence[Digit] = ()  # of the filter, if the loop over gemm_k runs once for each
    window: dict[str, Scalar] | None = None  # the bounds of the coordinates


class Gemm(NamedTuple):
    a: MatrixView
    b: MatrixView
    c: MatrixView
    m: str
    n: str
    k: str  # its maximum, if `own_k` is given
    phases: str = "1"  # the GEMMs of one launch, along the grid's z
    own_k: Scalar | None = None
    taps: Sequence[Scalar] = ()  # how many there are along the width, and along the height
    all_taps: str = "1"


class TilePosition(NamedTuple):
    offset: Register
    coordinates: dict[str, Register]

    @property
    def registers(self) -> list[Register]:
        return [self.offset, *self.coordinates.values()]


def outside(code: Code) -> Register:
    if "v_outside" not in code.registers:
        with code.redirect():
            code("v_mov_b32", code.vector("outside"), OUTSIDE, comment="an offset past any buffer")
    return code.vector("outside")


def open_buffer(code: Code, tensor: str, group: Scalar = 0, group_stride: Scalar = 0) -> Register:
    buffer = code.buffer(tensor)
    low, high, size, flags = map(buffer.part, range(4))
    if group_stride:
        code("s_mul_i32", size, group, group_stride, comment=f"this group's part of {tensor}")
        code("s_add_u32", low, low, size)
        code("s_addc_u32", high, high, 0)
    code("s_mov_b32", size, OUTSIDE)
    code("s_mov_b32", flags, _RAW_WORDS_ON_RDNA if code.gpu.is_rdna else _RAW_WORDS)
    return buffer


def locate(
    code: Code, name: str, digits: Sequence[Digit], index: Register, plus: Scalar = 0
) -> TilePosition:
    """Computes the position of each lane's index, in registers whose names start with `name`."""
    place = TilePosition(code.vector(f"{name}_offset"), {})
    for number, (size, stride, move) in enumerate(digits):
        digit = index
        if digits[number + 1 :]:
            assert size is not None
            higher, digit = code.vector(f"higher{number % 2}"), code.vector("digit")
            if isinstance(size, int):
                code("v_lshrrev_b32", higher, size.bit_length() - 1, index)
                code("v_and_b32", digit, size - 1, index)
            else:
                by = divisor(code, *size) if isinstance(size, SizeOperand) else size
                divide(code, higher, digit, index, by)
            index = higher
        if move:
            coordinate = place.coordinates[move.axis] = code.vector(f"{name}_{move.axis}")
            if move.step != 1 or move.origin == 0:
                code("v_mul_i32_i24", coordinate, move.step, digit)
                digit = coordinate
            if move.origin != 0:
                code("v_add_u32", coordinate, move.origin, digit)
            digit = coordinate
        scale(code, place.offset, digit, stride, plus)
        plus = place.offset
    return place


def locate_tap(
    code: Code, name: str, digits: Sequence[Digit], values: Sequence[Register]
) -> TilePosition:
    """Like `locate`, in scalar registers and for digits that are known."""
    place, share = TilePosition(code.scalar(f"{name}_offset"), {}), code.scalar("share")
    for (_, stride, move), value in zip(digits, values, strict=True):
        assert move is not None
        into = share if place.coordinates else place.offset
        coordinate = code.scalar(f"{name}_{move.axis}")
        if move.step != 1:
            code("s_mul_i32", coordinate, value, move.step)
            value = coordinate
        if move.origin != 0:
            code("s_add_u32", coordinate, value, move.origin)
            value = coordinate
        place.coordinates[move.axis] = value
        code("s_mul_i32", into, value, stride)
    code("s_add_u32", place.offset, place.offset, share)
    return place


def join(
    code: Code, into: Register, view: MatrixView, row: TilePosition, other: TilePosition
) -> None:
    """Adds the two parts of an element's offset. An element in the padding gets `OUTSIDE`."""
    if not view.window:
        code("v_add_u32", into, other.offset, row.offset)
        return
    is_inside, coordinate = code.scalar("is_inside", code.gpu.lanes // 32), code.vector("digit")
    for (axis, bound), result in zip(view.window.items(), (is_inside, code.vcc), strict=True):
        code("v_add_u32", coordinate, other.coordinates[axis], row.coordinates[axis])
        code("v_cmp_gt_u32", result, bound, coordinate)
    code("s_and_b64", code.vcc, code.vcc, is_inside)
    code("v_add_u32", into, other.offset, row.offset)
    code("v_cndmask_b32", into, outside(code), into, code.vcc)


def mask_from(code: Code, register: Register, value: Register, bound: Scalar) -> None:
    """The register becomes `OUTSIDE` in the lanes whose value has reached the bound."""
    code("v_cmp_gt_u32", code.vcc, bound, value)
    code("v_cndmask_b32", register, outside(code), register, code.vcc)
