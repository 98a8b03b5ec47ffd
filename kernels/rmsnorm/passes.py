import triton
import triton.language as tl

from common.leading_axes import leading_offset, leading_position
from common.long_rows import BLOCKS_IN_CHUNK, count_blocks


@triton.jit
def rmsnorm(
    x, weight, out, eps, n, x_leading_size0, x_leading_size1,
    x_leading_stride0, x_leading_stride1, x_leading_stride2,
    out_leading_stride0, out_leading_stride1, out_leading_stride2,
    has_weight, BLOCK: tl.constexpr,
):  # fmt: skip
    """Each program takes one row, of any length, and reads it once for each pass."""
    row = leading_position(tl.program_id(0), x_leading_size0, x_leading_size1)
    x += leading_offset(row, x_leading_stride0, x_leading_stride1, x_leading_stride2)
    out += leading_offset(row, out_leading_stride0, out_leading_stride1, out_leading_stride2)
    blocks = count_blocks(n, BLOCK)
    squares = tl.zeros((BLOCK,), tl.float64)
    for first in range(0, blocks, BLOCKS_IN_CHUNK):
        chunk = tl.zeros((BLOCK,), tl.float32)
        for block in range(first, tl.minimum(first + BLOCKS_IN_CHUNK, blocks)):
            columns = block * BLOCK + tl.arange(0, BLOCK)
            values = tl.load(x + columns, mask=columns < n, other=0).to(tl.float32)
            chunk += values * values
        squares += chunk.to(tl.float64)
    scale = tl.rsqrt((tl.sum(squares) / n).to(tl.float32) + eps)
    for block in range(blocks):
        columns = block * BLOCK + tl.arange(0, BLOCK)
        values = tl.load(x + columns, mask=columns < n, other=0).to(tl.float32) * scale
        if has_weight:
            values *= tl.load(weight + columns, mask=columns < n).to(tl.float32)
        tl.store(out + columns, values.to(out.dtype.element_ty), mask=columns < n)
