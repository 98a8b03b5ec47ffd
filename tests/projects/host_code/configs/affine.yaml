inputs:
  x: float32[m, n]
  scale: float32 = 2
  bias: float32[n]?
outputs:
  out: float32[m, n]
options:
  activation: [Identity, Relu]
  negate: [false, true]
reference: references.py:affine
implementations:
  main:
    backend: cuda
    source: affine.cu
    targets: sm_90
    entry: ops::affine
    dynamic: [activation, has_bias]
    call:
      - enum(MINUS if negate else ops::PLUS)
      - x: x
        bias: bias
        is_biased: has_bias
        terms: [{weight: scale}, {weight: 3}]
        shape: {x: n, y: m}
        shift: 0.5
        activation: enum(activation)
      - out
      - {w: min(4, 8), x: 0.25}
    grid: min(cdiv(m * n, 256), 1024)
    block: 256
