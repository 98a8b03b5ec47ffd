# yaml-language-server: $schema=../kernmill.schema.json
description: Divides each row by its root mean square, then applies weight.
types:
  T: [float32, bfloat16, float16]
inputs:
  x: {type: "T[*m, n]", strided: true}
  weight: T[n]?
  eps: float32 = 1e-6
outputs:
  out: {type: "T[*m, n]", strided: true, in_place: x}
requires: eps >= 0
reference: rmsnorm/reference.py:rmsnorm
peers: {torch: rmsnorm/peers.py:with_torch}
build: tuned
implementations:
  rows:
    backend: c
    source: rmsnorm/rows.c.j2
    include: common
    types: {T: float32}
    flags: -fno-math-errno
    openmp: auto
    guard: &whole_rows stride(x, 1) == stride(out, 1) == 1
    call: [x, weight, eps, out, m, n,
           "leading_size(x, 0)", "leading_size(x, 1)", "leading_size(x, 2)",
           "leading_stride(x, 0)", "leading_stride(x, 1)", "leading_stride(x, 2)",
           "leading_stride(out, 0)", "leading_stride(out, 1)", "leading_stride(out, 2)"]
    dynamic: has_weight
    # Prefetching pays where the matrix comes from memory, and costs a little in a cache.
    tunables: {prefetch: [true, false]}
    shapes:
      - {m: 1000, n: 5}
      - {m: 200, n: 100}
      - {m: 128, n: 768}
      - {m: 1, n: 100003}
    spread: {count: 8, ranges: {m: [32, 4096], n: [256, 8192]}}
  # On an H100, an aligned row is given part of a warp, a block, or a cluster of up to 16 blocks.
  single: &cuda
    backend: cuda
    source: rmsnorm/rows.cu.j2
    include: common
    targets: sm_90
    optional: true
    constraints: target in ("sm_90", "sm_90a")
    dynamic: has_weight
    tunables:
      - {layout: aligned, bytes: 32, above: 0, up_to: 128}
      - {layout: aligned, bytes: 64, above: 128, up_to: 16384}
      - {layout: aligned, bytes: 128, above: 16384, up_to: 1048576}
    let:
      length: n * T.size
      strides: &strides >-
        leading_stride(x, 0) | leading_stride(x, 1) | leading_stride(x, 2) |
        leading_stride(out, 0) | leading_stride(out, 1) | leading_stride(out, 2)
      in_vectors: &in_vectors >-
        (n | strides) * T.size % 16 == 0 and aligned(x, 16) and aligned(out, 16)
        and (not has_weight or aligned(weight, 16))
      blocks: min(next_pow2(cdiv(length, 256 * bytes)), 16)
      warps: cdiv(length, 32 * bytes * blocks)
      threads: 32 * warps if warps > 1 else next_pow2(cdiv(length, bytes))
      rows: 1 if warps > 1 else 256 // threads
    guard: [*whole_rows, above < length <= up_to, in_vectors]
    call: [x, weight, out, eps, int32(m), int32(n),
           "uint32(leading_size(x, 0))", "uint32(leading_size(x, 1))",
           "leading_stride(x, 0)", "leading_stride(x, 1)", "leading_stride(x, 2)",
           "leading_stride(out, 0)", "leading_stride(out, 1)", "leading_stride(out, 2)"]
    grid: blocks * cdiv(m, rows)
    cluster: blocks
    block: [threads, rows]
    shapes: &gpu_shapes
      - {m: 8192, n: 32}
      - {m: 256, n: 2048}
      - {m: 17, n: 131072}
      # With enough rows for several iterations of the grid-stride loop.
      - {m: 70001, n: 19}
      - {m: 35001, n: 65}
      - {m: 17001, n: 131}
      - {m: 9001, n: 259}
      - {m: 171, n: 20001}
  # Unaligned rows cost more to set up, so each thread loops over several.
  looped:
    <<: *cuda
    tunables:
      - {layout: staged, lanes: [2, 4, 8]}
      - {layout: ragged, lanes: 16}  # or more
    let:
      length: n * T.size
      strides: *strides
      in_vectors: *in_vectors
      laid_out_alike: &laid_out_alike >-
        aligned(x, 16) and aligned(out, 16)
        and leading_size(x, 0) == m and leading_stride(x, 0) == leading_stride(out, 0)
      is_short: n < 256 and laid_out_alike and (m == 1 or leading_stride(x, 0) == n)
      blocks: min(next_pow2(cdiv(n, 256 * 32)), 16)
      warps: cdiv(n, 32 * 32 * blocks)
      threads: 32 * warps if warps > 1 else max(next_pow2(cdiv(n, 32)), lanes)
      rows: 1 if warps > 1 else (256 if layout == "staged" else 128) // threads
      most_turns: 16 // T.size if layout == "staged" else min(2 * blocks, 16)
      turns: min(m * threads * blocks // 65536, most_turns)
      clusters: 8 * cdiv(m, 8 * rows * turns) if turns > 1 else cdiv(m, rows)
    guard:
      - *whole_rows
      - is_short and n < 32 * lanes if layout == "staged" else n <= 16 * 512 * 32
      - laid_out_alike
    suits:
      - not in_vectors
      - lanes == 2 or n >= 16 * lanes if layout == "staged" else not is_short
    grid: blocks * clusters
    shared: rows * T.size * (2 * n if layout == "staged" else 32 * threads)
  # Where x and out have rows at different distances from an aligned address, no vector suits both.
  elements:
    <<: *cuda
    tunables: {layout: elements, lanes: [8, 32]}
    let:
      strides: *strides
      in_vectors: *in_vectors
      laid_out_alike: *laid_out_alike
      blocks: min(next_pow2(cdiv(n, 256 * 32)), 16)
      warps: cdiv(n, 32 * 32 * blocks)
      threads: lanes * warps
      rows: 1 if warps > 1 else 256 // threads
    guard: [*whole_rows, n <= 256 if lanes == 8 else 256 < n <= 16 * 512 * 32]
    suits: not (in_vectors or laid_out_alike)
  # The fallback, which takes rows of any length and builds for other GPUs too.
  passes:
    backend: triton
    source: rmsnorm/passes.py
    targets: sm_90
    optional: true
    dynamic: has_weight
    tunables: {BLOCK: 2048, num_warps: 8}
    guard: *whole_rows
    suits: n > 262144
    grid: m
    shapes: *gpu_shapes
