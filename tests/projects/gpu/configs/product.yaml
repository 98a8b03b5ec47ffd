# The layout of a is dynamic. That of b is compiled in, and a plain b is copied.
inputs:
  a: {type: "float32[batch?, m, k]", transposable: true}
  b: {type: "float32[batch?, k, n]", transposable: true}
  bias: float32[n]?
outputs:
  out: float32[batch?, m, n]
options:
  activation: [none, relu]
reference: references.py:product
shapes:
  - {m: 32, n: 32, k: 32}
  - {batch: 2, m: 32, n: 16, k: 16, activation: relu, has_bias: true, a_transposed: true}
implementations:
  tiles:
    backend: triton
    source: product.py
    targets: sm_90
    dynamic: [has_bias, activation, a_transposed]
    constraints: b_transposed
    call: [a, b, stride(a, 1), stride(a, 2), stride(b, 1), stride(b, 2)]
    grid: [cdiv(m, 32), cdiv(n, 32), batch]
