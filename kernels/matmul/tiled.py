import triton
import triton.language as tl


@triton.jit
def matmul(
    a, b, out, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr
):
    """Each program computes one BM x BN tile of the result, and sums in float32."""
    # Programs go down GROUP rows of tiles before they move right, so that they share b in L2.
    tiles_in_group = GROUP * tl.cdiv(n, BN)
    top = tl.program_id(0) // tiles_in_group * GROUP
    height = min(tl.cdiv(m, BM) - top, GROUP)
    position = tl.program_id(0) % tiles_in_group
    rows = (top + position % height) * BM + tl.arange(0, BM)
    columns = position // height * BN + tl.arange(0, BN)
    depths = tl.arange(0, BK)

    has_row = (rows < m)[:, None]
    has_column = (columns < n)[None, :]
    a_tile = a + rows[:, None] * k + depths[None, :]
    b_tile = b + depths[:, None] * n + columns[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for done in range(0, k, BK):
        has_depth = depths < k - done
        left = tl.load(a_tile, mask=has_row & has_depth[None, :], other=0)
        right = tl.load(b_tile, mask=has_depth[:, None] & has_column, other=0)
        total = tl.dot(left, right, total)
        a_tile += BK
        b_tile += BK * n
    result = total.to(out.dtype.element_ty)
    tl.store(out + rows[:, None] * n + columns[None, :], result, mask=has_row & has_column)
