description: What np.matmul takes, by way of copies.
inputs:
  a: {type: "float32[*batch, m?, k]", broadcast: true}
  b: {type: "float32[*batch, k, n?]", broadcast: true, transposable: true}
outputs:
  out: {type: "float32[*batch, m?, n?]", zeroed: true}
reference: references.py:product
shapes: {batch: 2, m: 3, k: 4, n: 5}
implementations:
  loop:
    backend: c
    source: product.c
    entry: product
    dynamic: b_transposed
    call:
      [a, b, out, batch, m, n, k, batch, 1, m * k, 0, 0, k, 1,
       k * n, 0, 0, "stride(b, 1)", "stride(b, 2)", m * n, 0, 0, n, 1]
