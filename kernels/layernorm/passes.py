import triton
import triton.language as tl


@triton.jit
def layernorm(x, weight, bias, out, eps, n, has_weight, has_bias, BLOCK: tl.constexpr):
    """Each program takes one row, of any length, and reads it once for each pass.

    Sums are in float64, since the error of a float32 sum grows with the row's length.
    """
    start = tl.program_id(0).to(tl.int64) * n
    x, out = x + start, out + start
    sums = tl.zeros((BLOCK,), tl.float64)
    for done in range(0, n, BLOCK):
        columns = done + tl.arange(0, BLOCK)
        sums += tl.load(x + columns, mask=columns < n, other=0).to(tl.float32).to(tl.float64)
    # The mean is subtracted in two parts, since one float32 would round it.
    exact_mean = tl.sum(sums) / n
    mean = exact_mean.to(tl.float32)
    correction = (exact_mean - mean).to(tl.float32)
    squares = tl.zeros((BLOCK,), tl.float64)
    for done in range(0, n, BLOCK):
        columns = done + tl.arange(0, BLOCK)
        values = tl.load(x + columns, mask=columns < n, other=0).to(tl.float32) - mean - correction
        squares += tl.where(columns < n, values * values, 0).to(tl.float64)
    scale = tl.rsqrt((tl.sum(squares) / n).to(tl.float32) + eps)
    for done in range(0, n, BLOCK):
        columns = done + tl.arange(0, BLOCK)
        values = tl.load(x + columns, mask=columns < n, other=0).to(tl.float32)
        values = (values - mean - correction) * scale
        if has_weight:
            values *= tl.load(weight + columns, mask=columns < n).to(tl.float32)
        if has_bias:
            values += tl.load(bias + columns, mask=columns < n).to(tl.float32)
        tl.store(out + columns, values.to(out.dtype.element_ty), mask=columns < n)
