types:
  T: [float32, bfloat16]
inputs:
  x: T[m, n]
outputs:
  out: T[m, n]
reference: references.py:softmax
implementations:
  rows:
    backend: triton
    source: softmax.py
    targets: gfx942
    tunables: {BLOCK: 512}
    guard: n <= BLOCK
    grid: m
