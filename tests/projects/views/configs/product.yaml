description: What np.matmul takes, with any strides.
inputs:
  a: {type: "float32[*batch, m?, k]", broadcast: true, strided: true, transposable: true}
  b: {type: "float32[*batch, k, n?]", broadcast: true, strided: true, transposable: true}
outputs:
  out: {type: "float32[*batch, m?, n?]", strided: true, zeroed: true}
reference: references.py:product
shapes: [{batch: 2, m: 3, k: 4, n: 5}, {m: 2, k: 0, n: 2}]
implementations:
  loop:
    backend: c
    source: product.c
    entry: product
    dynamic: [a_transposed, b_transposed]
    call:
      [a, b, out, batch, m, n, k, "leading_size(a, 0)", "leading_size(a, 1)",
       "leading_stride(a, 0)", "leading_stride(a, 1)", "leading_stride(a, 2)", "stride(a, 1)", "stride(a, 2)",
       "leading_stride(b, 0)", "leading_stride(b, 1)", "leading_stride(b, 2)", "stride(b, 1)", "stride(b, 2)",
       "leading_stride(out, 0)", "leading_stride(out, 1)", "leading_stride(out, 2)", "stride(out, 1)", "stride(out, 2)"]
