import triton
import triton.language as tl


@triton.jit
def attention(
    q, k, v, out, scale, causal, heads, kv_heads, lq, lk, d,
    q_stride0, q_stride1, q_stride2, k_stride0, k_stride1, k_stride2,
    v_stride0, v_stride1, v_stride2, out_stride0, out_stride1, out_stride2,
    BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr,
):  # fmt: skip
    """Each program computes BM queries of one head, with an online softmax over the keys."""
    tiles = tl.cdiv(lq, BM)
    batch = (tl.program_id(0) // tiles // heads).to(tl.int64)
    head = (tl.program_id(0) // tiles % heads).to(tl.int64)
    kv_head = head // (heads // kv_heads)
    q += batch * q_stride0 + head * q_stride1
    k += batch * k_stride0 + kv_head * k_stride1
    v += batch * v_stride0 + kv_head * v_stride1
    out += batch * out_stride0 + head * out_stride1
    first = tl.program_id(0) % tiles * BM
    rows, depths = first + tl.arange(0, BM), tl.arange(0, D)
    has_depth = (depths < d)[None, :]
    wide_rows = rows.to(tl.int64)[:, None]
    in_tile = (rows < lq)[:, None] & has_depth
    queries = tl.load(q + wide_rows * q_stride2 + depths, mask=in_tile, other=0)
    scale = tl.where(scale == float("inf"), tl.rsqrt(d.to(tl.float32)), scale)
    last_visible = tl.where(causal != 0, tl.minimum(rows, lk - 1), lk - 1)

    # A finite start gives scores of -inf the weight 0 even if a step has no others.
    row_max = tl.full((BM,), -3.4028234e38, tl.float32)
    row_sum = tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, D), tl.float32)
    for done in range(0, tl.max(last_visible) + 1, BN):
        keys = done + tl.arange(0, BN)
        wide_keys = keys.to(tl.int64)[:, None]
        in_block = (keys < lk)[:, None] & has_depth
        block = tl.load(k + wide_keys * k_stride2 + depths, mask=in_block, other=0)
        scores = tl.dot(queries, block.T) * scale
        scores = tl.where(keys[None, :] <= last_visible[:, None], scores, float("-inf"))
        new_max = tl.maximum(row_max, tl.max(scores, 1))
        weights, rescale = tl.exp(scores - new_max[:, None]), tl.exp(row_max - new_max)
        values = tl.load(v + wide_keys * v_stride2 + depths, mask=in_block, other=0)
        total = tl.dot(weights.to(values.dtype), values, total * rescale[:, None])
        row_max, row_sum = new_max, row_sum * rescale + tl.sum(weights, 1)
    result = (total / row_sum[:, None]).to(out.dtype.element_ty)
    tl.store(out + wide_rows * out_stride2 + depths, result, mask=in_tile)
