# yaml-language-server: $schema=../kernmill.schema.json
description: Divides each row by its root mean square, then applies weight.
types:
  T: [float32, bfloat16, float16]
inputs:
  x: T[m, n]
  weight: T[n]?
  eps: float32 = 1e-6
outputs:
  out: {type: "T[m, n]", in_place: x}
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
    dynamic: has_weight
    # Prefetching pays where the matrix comes from memory, and costs a little in a cache.
    tunables: {prefetch: [true, false]}
    shapes:
      - {m: 1000, n: 5}
      - {m: 200, n: 100}
      - {m: 128, n: 768}
      - {m: 1, n: 100003}
    spread: {count: 8, ranges: {m: [32, 4096], n: [256, 8192]}}
  # On a GPU each thread holds BYTES of a row. Short rows share a warp.
  short: &held
    backend: cuda
    source: rmsnorm/held.cu.j2
    include: common
    targets: sm_90
    optional: true
    dynamic: has_weight
    tunables:
      - {LAYOUT: aligned, BYTES: 32, above: 0, up_to: 128}
      - {LAYOUT: aligned, BYTES: 64, above: 128, up_to: 2048}
      - {LAYOUT: staged, BYTES: 32, above: 0, up_to: 1024}
    let:
      length: n * T.size
      in_vectors: >-
        length % 16 == 0 and aligned(x, 16) and aligned(out, 16)
        and (not has_weight or aligned(weight, 16))
      lanes: next_pow2(cdiv(length, BYTES))
      blocks: min(next_pow2(cdiv(length, 256 * BYTES)), 16)
    guard: [above < length <= up_to, (LAYOUT == "aligned") == in_vectors]
    call: [x, weight, out, eps, int32(m), int32(n)]
    grid: cdiv(m, 256 // lanes)
    block: [lanes, 256 // lanes]
    shapes: &gpu_shapes
      - {m: 8192, n: 32}
      - {m: 4096, n: 77}
      - {m: 1024, n: 384}
      - {m: 256, n: 2048}
      - {m: 256, n: 2001}
      - {m: 8, n: 64000}
      - {m: 8, n: 50257}
  # A longer row has a block, or a cluster of up to 16.
  long:
    <<: *held
    tunables:
      - {LAYOUT: aligned, BYTES: 64, above: 2048, up_to: 16384}
      - {LAYOUT: aligned, BYTES: 128, above: 16384, up_to: 2097152}
      - {LAYOUT: ragged, BYTES: 64, above: 1024, up_to: 16384}
      - {LAYOUT: ragged, BYTES: 128, above: 16384, up_to: 2097152}
    cluster: blocks
    grid: m * blocks
    block: 32 * cdiv(length, 32 * BYTES * blocks)
  passes:
    backend: triton
    source: rmsnorm/passes.py
    targets: sm_90
    dynamic: has_weight
    tunables: {BLOCK: 1024, num_warps: 4}
    grid: m
    shapes: *gpu_shapes
