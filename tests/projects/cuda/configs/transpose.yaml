types: {T: float32}
inputs: {x: "T[m, n]"}
outputs: {out: "T[n, m]"}
reference: references.py:transpose
implementations:
  tma:
    backend: cuda
    source: tma.cu
    targets: sm_90a
    tunables: {ROWS: 16, ROW_BYTES: [32, 64, 128], SWIZZLE: [0, 32, 64, 128]}
    constraints: SWIZZLE == ROW_BYTES or SWIZZLE == 0 and ROW_BYTES == 64
    descriptors:
      x: {tensor: x, block: [ROWS, ROW_BYTES // T.size], swizzle: SWIZZLE}
    call: [x, out, m, n]
    grid: [cdiv(m, ROWS), cdiv(n * T.size, ROW_BYTES)]
    block: 64
