import triton
import triton.language as tl


@triton.jit
def grouped(a, b, c, sizes, TILE: tl.constexpr):
    item = tl.program_id(0)
    m, n, k = (
        tl.load(sizes + 3 * item),
        tl.load(sizes + 3 * item + 1),
        tl.load(sizes + 3 * item + 2),
    )
    left = tl.load(a + item).to(tl.pointer_type(tl.float16))
    right = tl.load(b + item).to(tl.pointer_type(tl.float16))
    out = tl.load(c + item).to(tl.pointer_type(tl.float16))
    rows = (tl.program_id(1) * TILE + tl.arange(0, TILE))[:, None]
    columns = (tl.program_id(2) * TILE + tl.arange(0, TILE))[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, TILE):
        at = start + tl.arange(0, TILE)
        x = tl.load(left + rows * k + at[None, :], (rows < m) & (at[None, :] < k), 0)
        y = tl.load(right + at[:, None] * n + columns, (at[:, None] < k) & (columns < n), 0)
        total = tl.dot(x, y, total)
    tl.store(out + rows * n + columns, total, (rows < m) & (columns < n))
