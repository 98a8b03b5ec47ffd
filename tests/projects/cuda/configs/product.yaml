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
  plain:
    backend: cuda
    source: product.cu.j2
    targets: sm_90
    dynamic: [has_bias, activation, a_transposed, b_transposed]
    grid: [cdiv(m * n, 128), batch]
    block: 128
