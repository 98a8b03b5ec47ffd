types: {T: [float16, bfloat16, float32, float64, int8, int64]}
inputs:
  amount: T
  twice: bool = false
updates:
  x: T[n]
reference: references.py:shift
implementations:
  block:
    backend: triton
    source: existing.py
    entry: shift_kernel
    targets: sm_90
    tunables: {BLOCK: 512}
    grid: [cdiv(n, BLOCK)]
