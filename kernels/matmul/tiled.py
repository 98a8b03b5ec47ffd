import triton
import triton.language as tl

from common.activations import activate
from common.leading_axes import leading_offset, leading_position

BAND = tl.constexpr(8)


@triton.jit
def matmul(
    a, b, bias, out, m, n, k, inner, middle,
    a_pitch, a0, a1, a2, b_pitch, b0, b1, b2, out_pitch, out0, out1, out2, has_bias, activation,
    b_transposed: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    """Each program computes one BM x BN tile of the result, and sums in float32.

    A pitch is the stride between rows in memory, and a0 to a2 are the leading strides.
    """
    # Grouped ordering: programs go down BAND tiles before they move right, to share b in L2.
    down, across = tl.cdiv(m, BM), tl.cdiv(n, BN)
    which, tile = tl.program_id(0) // (down * across), tl.program_id(0) % (down * across)
    top, in_band = tile // (BAND * across) * BAND, tile % (BAND * across)
    height = min(down - top, BAND)
    rows = (top + in_band % height) * BM + tl.arange(0, BM)[:, None]
    columns = in_band // height * BN + tl.arange(0, BN)[None, :]
    depths = tl.arange(0, BK)

    matrix = leading_position(which, inner, middle)
    a += leading_offset(matrix, a0, a1, a2)
    b += leading_offset(matrix, b0, b1, b2)
    out += leading_offset(matrix, out0, out1, out2)
    a_tile = a + rows * a_pitch + depths[None, :]
    if b_transposed:
        b_tile = b + columns * b_pitch + depths[:, None]
    else:
        b_tile = b + depths[:, None] * b_pitch + columns
    total = tl.zeros((BM, BN), tl.float32)
    for done in range(0, k, BK):
        has_depth = depths < k - done
        left = tl.load(a_tile, (rows < m) & has_depth[None, :], 0.0)
        right = tl.load(b_tile, has_depth[:, None] & (columns < n), 0.0)
        if a.dtype.element_ty.is_fp8():  # float16 holds it exactly, and is summed at full width
            left, right = left.to(tl.float16), right.to(tl.float16)
        total = tl.dot(left, right, total)
        a_tile += BK
        b_tile += BK if b_transposed else BK * b_pitch
    if has_bias:
        total += tl.load(bias + columns, columns < n).to(tl.float32)
    result = activate(total, activation).to(out.dtype.element_ty)
    tl.store(out + rows * out_pitch + columns, result, (rows < m) & (columns < n))
