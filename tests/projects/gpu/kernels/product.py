import triton
import triton.language as tl


@triton.jit
def product(a, b, a_row, a_column, b_row, b_column, bias, out, m, n, k, has_bias, activation):
    rows = (tl.program_id(0) * 32 + tl.arange(0, 32))[:, None]
    columns = (tl.program_id(1) * 32 + tl.arange(0, 32))[None, :]
    a += tl.program_id(2) * m * k + rows * a_row
    b += tl.program_id(2) * k * n + columns * b_column
    total = tl.zeros((32, 32), tl.float32)
    for start in range(0, k, 128):
        depth = start + tl.arange(0, 128)
        left = tl.load(a + depth[None, :] * a_column, (rows < m) & (depth[None, :] < k), 0.0)
        right = tl.load(b + depth[:, None] * b_row, (depth[:, None] < k) & (columns < n), 0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
    if has_bias:
        total += tl.load(bias + columns, columns < n, 0.0)
    if activation == 1:
        total = tl.maximum(total, 0, tl.PropagateNan.ALL)
    tl.store(out + (tl.program_id(2) * m + rows) * n + columns, total, (rows < m) & (columns < n))
