# The layouts are compiled in, and b is taken only in transposed form.
inputs:
  a: {type: "float32[batch?, m, k]", transposable: true}
  b: {type: "float32[batch?, k, n]", transposable: true}
outputs:
  out: float32[batch?, m, n]
reference: references.py:product
shapes:
  - {m: 8, n: 8, k: 8}
  - {m: 4, n: 4, k: 4, a_transposed: true}
implementations:
  strided:
    backend: c
    source: strided.c
    constraints: b_transposed
    guard: not a_transposed or m % 2 == 0
    call: [a, b, out, batch, m, n, k, stride(a, 1), stride(a, 2), stride(b, -2), stride(b, -1)]
