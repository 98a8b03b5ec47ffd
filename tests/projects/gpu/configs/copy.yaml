# Descriptors that are made on the device need the scratch memory behind Triton's hidden pointer.
inputs:
  x: float32[m, n]
outputs:
  out: float32[m, n]
requires: [n % 4 == 0, "aligned(x, 16)", "aligned(out, 16)"]
reference: references.py:copy
implementations:
  descriptors:
    backend: triton
    source: existing.py
    entry: copy_kernel
    targets: sm_90
    grid: [cdiv(m, 32), cdiv(n, 32)]
