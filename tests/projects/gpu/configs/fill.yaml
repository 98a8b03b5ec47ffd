types: {T: [float8_e4m3fn, float8_e5m2, float16, bfloat16, float32, float64]}
inputs:
  value: T
outputs:
  out: T[n]
reference: references.py:fill
implementations:
  block:
    backend: triton
    source: launches.py
    entry: fill
    targets: sm_90
    tunables: {BLOCK: 128}
    grid: [cdiv(n, BLOCK)]
