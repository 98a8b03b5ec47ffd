# yaml-language-server: $schema=../kernmill.schema.json
# lib.scale(x) doubles a vector, and lib.scale(x, 0.5) halves it.
types:
  T: [float32, float64]
inputs:
  x: T[n]
  factor: T = 2.0
outputs:
  out: T[n]
reference: scale/reference.py:scale
shapes:
  - {n: 65536}
flops: n
implementations:
  loop:
    backend: c
    source: scale/loop.c.j2
    tunables:
      unroll: [1, 4]
