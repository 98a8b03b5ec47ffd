# yaml-language-server: $schema=../kernmill.schema.json
description: >-
  softmax(scale * q @ k.T) @ v for each head, as torch's scaled_dot_product_attention has it.
  Neighbouring heads share keys and values if there are fewer of those. Under `causal`, query i sees
  the keys 0 to i, whatever the lengths. The default scale, inf, stands for 1 / sqrt(d).
types:
  T: [bfloat16, float16]
inputs:
  q: {type: "T[batch, heads, lq, d]", strided: true}
  k: {type: "T[batch, kv_heads, lk, d]", strided: true}
  v: {type: "T[batch, kv_heads, lk, d]", strided: true}
  scale: {type: float32, default: .inf}
outputs:
  out: {type: "T[batch, heads, lq, d]", strided: true}
options:
  causal: [false, true]
requires: [heads % kv_heads == 0, d <= 128]
reference: attention/reference.py:attention
peers: {torch: attention/peers.py:with_torch}
flops: batch * heads * lq * lk * d * (2 if causal else 4)
build: tuned
shapes:
  - {batch: 1, heads: 8, kv_heads: 2, lq: 1, lk: 2000, d: 64}
  - {batch: 1, heads: 8, kv_heads: 2, lq: 1, lk: 2000, d: 128}
  - {batch: 3, heads: 16, kv_heads: 4, lq: 300, lk: 300, d: 64, causal: true}
  - {batch: 3, heads: 16, kv_heads: 4, lq: 300, lk: 300, d: 128, causal: true}
  - {batch: 4, heads: 32, kv_heads: 4, lq: 400, lk: 200, d: 64}
implementations:
  hopper:
    backend: cuda
    source: attention/hopper.cu.j2
    include: common
    targets: sm_90a
    optional: true
    dynamic: causal
    tunables:
      - {D: 128, WARPGROUPS: 2, STAGES: 2}
      - {D: 128, WARPGROUPS: 1, STAGES: 3}
      - {D: 64, WARPGROUPS: [3, 2], STAGES: 4}
      - {D: 64, WARPGROUPS: 1, STAGES: 6}
    constraints: target == "sm_90a"
    let:
      # With no mask, the heads that share their keys count as one group of rows. If those rows are
      # not evenly spaced in memory, each head is padded to `span` rows.
      sharing: heads // kv_heads if stride(k, 1) or stride(v, 1) else heads
      evenly_spaced: >-
        lq == 1 or stride(q, 1) == lq * stride(q, 2) and stride(out, 1) == lq * stride(out, 2)
      group: sharing if not causal and (evenly_spaced or lq <= 64) else 1
      is_padded: not (causal or evenly_spaced) and sharing > 1 and lq <= 64
      span: next_pow2(lq) if is_padded else lq
      rows: group * span
      head_groups: batch * heads // group
      # The lengths of two axes of q's and out's descriptors, and a work tile's length on the last.
      head_axis: group if is_padded else 1
      row_axis: lq if is_padded else group * lq
      box_rows: span if is_padded else 64 * WARPGROUPS
      # How a call is divided among an H100's 132 SMs. Each consumer warpgroup takes 64 rows. A call
      # with few rows splits the keys too.
      best_warpgroups: >-
        1 if rows <= 64 or head_groups * cdiv(rows, 64) <= (200 if causal else 132) else
        3 if d <= 64 and rows > (1024 if causal else 256) and head_groups * rows > 132 * 384 else 2
      tiles: head_groups * cdiv(rows, 64 * WARPGROUPS)
      splits: 1 if causal or WARPGROUPS > 1 else max(min(132 // tiles, lk // 256), 1)
    # TMA pads a smaller head dimension with zeros.
    guard: [D - 64 < d <= D, d % 8 == 0, scale > 0]
    suits: best_warpgroups == WARPGROUPS
    descriptors:
      q_tiles:
        tensor: q
        shape: &query_shape [batch, heads // group, head_axis, row_axis, d]
        strides:
          ["stride(q, 0)", "group * stride(q, 1)", "stride(q, 1)", "stride(q, 2 if lq > 1 else 1)",
           "stride(q, 3)"]
        block: [1, 1, 64 * WARPGROUPS // box_rows, box_rows, 64]
        swizzle: 128
      k_tiles: &key_tiles
        tensor: k
        shape: [batch, kv_heads, 1, lk, d]
        strides: ["stride(k, 0)", "stride(k, 1)", 0, "stride(k, 2)", "stride(k, 3)"]
        block: [1, 1, 1, 128, 64]
        swizzle: 128
      v_tiles:
        <<: *key_tiles
        tensor: v
        strides: ["stride(v, 0)", "stride(v, 1)", 0, "stride(v, 2)", "stride(v, 3)"]
      out_tiles:
        tensor: out
        shape: *query_shape
        strides:
          ["stride(out, 0)", "group * stride(out, 1)", "stride(out, 1)",
           "stride(out, 2 if lq > 1 else 1)", "stride(out, 3)"]
        block: [1, 1, "cdiv(16, box_rows)", "min(box_rows, 16)", 64]
        swizzle: 128
    workspace:
      tile_counter: {type: "int32[1 if causal and tiles > 132 else 0]", zeroed: true}
      parts: float32[head_groups * rows * splits * (D + 2) if splits > 1 else 0]
    launches:
      - entry: attention
        call:
          [q_tiles, k_tiles, v_tiles, out_tiles, tile_counter, parts, scale, causal,
           int32(head_groups), int32(rows), int32(lk), int32(d), int32(splits),
           uint32(heads // group), uint32(sharing // group), int32(log2(span) if is_padded else 31)]
        grid: min(tiles * splits, 132)
        block: 128 * (WARPGROUPS + 1)
        shared: 256 * D * (WARPGROUPS + 2 * STAGES) + 512
      - entry: combine_splits
        call: [parts, out, scale, int32(d), int32(splits), uint32(heads), uint32(lq), uint32(span),
               "stride(out, 0)", "stride(out, 1)", "stride(out, 2)"]
        grid: head_groups * rows if splits > 1 else 0
        block: D
  tiled:
    backend: triton
    source: attention/tiled.py
    targets: sm_90
    optional: true
    dynamic: causal
    tunables: {BM: 64, BN: 32, D: 128, num_warps: 4, num_stages: 2}
    guard: stride(q, 3) == stride(k, 3) == stride(v, 3) == stride(out, 3) == 1
    suits: d % 8
    grid: batch * heads * cdiv(lq, BM)
