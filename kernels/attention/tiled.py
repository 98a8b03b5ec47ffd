import triton
import triton.language as tl


@triton.jit
def attention(
    q, k, v, out, scale, causal, heads, kv_heads, lq, lk, d,
    BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr,
):  # fmt: skip
    """Each program computes BM queries of one head, with an online softmax over the keys."""
    tiles = tl.cdiv(lq, BM)
    head = (tl.program_id(0) // tiles).to(tl.int64)
    first = tl.program_id(0) % tiles * BM
    rows, depths = first + tl.arange(0, BM), tl.arange(0, D)
    has_depth = (depths < d)[None, :]
    tile = (head * lq + rows)[:, None] * d + depths[None, :]
    in_tile = (rows < lq)[:, None] & has_depth
    queries = tl.load(q + tile, mask=in_tile, other=0)
    scale = tl.where(scale == float("inf"), tl.rsqrt(d.to(tl.float32)), scale)
    last_visible = tl.where(causal != 0, tl.minimum(rows, lk - 1), lk - 1)

    row_max = tl.full((BM,), float("-inf"), tl.float32)
    row_sum = tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, D), tl.float32)
    for done in range(0, tl.max(last_visible) + 1, BN):
        keys = done + tl.arange(0, BN)
        block = (head // (heads // kv_heads) * lk + keys)[:, None] * d + depths[None, :]
        in_block = (keys < lk)[:, None] & has_depth
        scores = tl.dot(queries, tl.load(k + block, mask=in_block, other=0).T) * scale
        scores = tl.where(keys[None, :] <= last_visible[:, None], scores, float("-inf"))
        new_max = tl.maximum(row_max, tl.max(scores, 1))
        weights, rescale = tl.exp(scores - new_max[:, None]), tl.exp(row_max - new_max)
        values = tl.load(v + block, mask=in_block, other=0)
        total = tl.dot(weights.to(values.dtype), values, total * rescale[:, None])
        row_max, row_sum = new_max, row_sum * rescale + tl.sum(weights, 1)
    tl.store(out + tile, (total / row_sum[:, None]).to(out.dtype.element_ty), mask=in_tile)
