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
