# yaml-language-server: $schema=../kernmill.schema.json
description: >-
  softmax(scale * q @ k.T) @ v for each head, as torch's scaled_dot_product_attention has it.
  Neighbouring heads share keys and values if there are fewer of those. Under `causal`, query i sees
  the keys 0 to i, whatever the lengths. The default scale, inf, stands for 1 / sqrt(d).
types:
  T: [bfloat16, float16]
inputs:
  q: T[batch, heads, lq, d]
  k: T[batch, kv_heads, lk, d]
  v: T[batch, kv_heads, lk, d]
  scale: {type: float32, default: .inf}
outputs:
  out: T[batch, heads, lq, d]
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
      # How a call is divided among an H100's 132 SMs. With no mask, the heads that share their keys
      # count as one group of rows. Each consumer warpgroup takes 64 rows. A call with few rows
      # splits the keys too.
      head_groups: batch * (heads if causal else kv_heads)
      rows: lq if causal else lq * (heads // kv_heads)
      best_warpgroups: >-
        1 if rows <= 64 or head_groups * cdiv(rows, 64) <= (200 if causal else 132) else
        3 if d <= 64 and rows > (1024 if causal else 256) and head_groups * rows > 132 * 384 else 2
      tiles: head_groups * cdiv(rows, 64 * WARPGROUPS)
      splits: 1 if causal or WARPGROUPS > 1 else max(min(132 // tiles, lk // 256), 1)
    # TMA pads a smaller head dimension with zeros.
    guard: [D - 64 < d <= D, scale > 0]
    suits: best_warpgroups == WARPGROUPS
    descriptors:
      q_tiles:
        {tensor: q, shape: [head_groups, rows, d], block: [1, 64 * WARPGROUPS, 64], swizzle: 128}
      k_tiles: {tensor: k, shape: [batch * kv_heads, lk, d], block: [1, 128, 64], swizzle: 128}
      v_tiles: {tensor: v, shape: [batch * kv_heads, lk, d], block: [1, 128, 64], swizzle: 128}
      out_tiles: {tensor: out, shape: [head_groups, rows, d], block: [1, 16, 64], swizzle: 128}
    workspace:
      tile_counter: {type: "int32[1 if causal and tiles > 132 else 0]", zeroed: true}
      parts: float32[head_groups * rows * splits * (D + 2) if splits > 1 else 0]
    launches:
      - entry: attention
        call:
          [q_tiles, k_tiles, v_tiles, out_tiles, tile_counter, parts, scale, causal,
           int32(head_groups), int32(heads // kv_heads if causal else 1), int32(rows), int32(lk),
           int32(d), int32(splits)]
        grid: min(tiles * splits, 132)
        block: 128 * (WARPGROUPS + 1)
        shared: 256 * D * (WARPGROUPS + 2 * STAGES) + 512
      - entry: combine_splits
        call: [parts, out, scale, int32(d), int32(splits)]
        grid: head_groups * rows if splits > 1 else 0
        block: D
  tiled:
    backend: triton
    source: attention/tiled.py
    targets: sm_90
    optional: true
    dynamic: causal
    tunables: {BM: 64, BN: 32, D: 128, num_warps: 4, num_stages: 2}
    suits: d % 8
    grid: batch * heads * cdiv(lq, BM)
