inputs:
  x: float32[m, n]
  scale: float32 = 1
  bias: float32[n]?
outputs:
  out: {type: "float32[m, n]", in_place: x}
options:
  activation: [none, relu]
reference: references.py:affine
flops: 2 * m * n
implementations:
  block:
    backend: triton
    source: launches.py
    entry: affine
    targets: sm_90
    tunables: {BLOCK: 256}
    grid: [cdiv(m * n, BLOCK)]
