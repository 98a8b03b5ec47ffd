import triton
import triton.language as tl


@triton.jit
def rmsnorm(x, weight, out, eps, n, has_weight, BLOCK: tl.constexpr):
    """Each program takes one row, of any length, and reads it once for each pass.

    Sums are in float64, since the error of a float32 sum grows with the row's length.
    """
    start = tl.program_id(0).to(tl.int64) * n
    x, out = x + start, out + start
    squares = tl.zeros((BLOCK,), tl.float64)
    for done in range(0, n, BLOCK):
        columns = done + tl.arange(0, BLOCK)
        values = tl.load(x + columns, mask=columns < n, other=0).to(tl.float32)
        squares += (values * values).to(tl.float64)
    scale = tl.rsqrt((tl.sum(squares) / n).to(tl.float32) + eps)
    for done in range(0, n, BLOCK):
        columns = done + tl.arange(0, BLOCK)
        values = tl.load(x + columns, mask=columns < n, other=0).to(tl.float32) * scale
        if has_weight:
            values *= tl.load(weight + columns, mask=columns < n).to(tl.float32)
        tl.store(out + columns, values.to(out.dtype.element_ty), mask=columns < n)
