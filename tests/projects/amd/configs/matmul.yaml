# An existing file, which brings its own descriptor and metadata.
inputs:
  a: float16[m, k]
  b: float16[n, k]
outputs:
  out: float32[m, n]
reference: references.py:matmul
implementations:
  mfma:
    backend: amdgcn
    source: matmul.s
    targets: gfx90a
    call: [a, b, out, int32(n), int32(k)]
    guard: [m % 16 == 0, n % 16 == 0, k % 16 == 0, aligned(a, 8), aligned(b, 8)]
    grid: [m // 16, n // 16]
    block: 64
