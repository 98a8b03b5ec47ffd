# One binary for each type serves every layout, with or without a bias, and each activation.
types:
  T: [float32, int32]
inputs:
  a: {type: "T[batch?, m, k]", transposable: true}
  b: {type: "T[batch?, k, n]", transposable: true}
  bias: T[n]?
outputs:
  out: T[batch?, m, n]
options:
  activation: [none, relu, half]
requires: T != "int32" or activation != "half"
reference: references.py:product
peers: {numpy: "references.py:peer"}
shapes:
  - {m: 3, n: 4, k: 0}
  - {m: 8, n: 8, k: 8}
  - {batch: 2, m: 8, n: 6, k: 4, activation: relu, has_bias: true, b_transposed: true}
implementations:
  loop:
    backend: c
    source: product.c.j2
    dynamic: [has_bias, activation, a_transposed, b_transposed]
    tunables: {tile: 4}
