import triton
import triton.language as tl


@triton.jit
def softmax(x, out, n, BLOCK: tl.constexpr):
    """Each program takes one row, of any length, and reads it once for each pass.

    Sums are in float64, since the error of a float32 sum grows with the row's length.
    """
    start = tl.program_id(0).to(tl.int64) * n
    x, out = x + start, out + start
    tops = tl.full((BLOCK,), float("-inf"), tl.float32)
    for done in range(0, n, BLOCK):
        columns = done + tl.arange(0, BLOCK)
        values = tl.load(x + columns, mask=columns < n, other=float("-inf")).to(tl.float32)
        tops = tl.maximum(tops, values)
    top = tl.max(tops)
    sums = tl.zeros((BLOCK,), tl.float64)
    for done in range(0, n, BLOCK):
        columns = done + tl.arange(0, BLOCK)
        values = tl.load(x + columns, mask=columns < n, other=float("-inf")).to(tl.float32)
        sums += tl.exp(values - top).to(tl.float64)
    scale = 1 / tl.sum(sums).to(tl.float32)
    for done in range(0, n, BLOCK):
        columns = done + tl.arange(0, BLOCK)
        values = tl.load(x + columns, mask=columns < n, other=float("-inf")).to(tl.float32)
        values = tl.exp(values - top) * scale
        tl.store(out + columns, values.to(out.dtype.element_ty), mask=columns < n)
