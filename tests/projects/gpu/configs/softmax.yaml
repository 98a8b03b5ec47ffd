types: {T: [float32, float16, bfloat16]}
inputs:
  x: T[rows, cols]
outputs:
  out: T[rows, cols]
reference: references.py:softmax
implementations:
  strided:
    backend: triton
    source: existing.py
    entry: softmax_kernel
    call: [out, x, stride(x, 0), stride(x, 1), cols]
    targets: sm_90
    tunables: {WIDTH: 2048}
    guard: cols <= WIDTH
    grid: rows
