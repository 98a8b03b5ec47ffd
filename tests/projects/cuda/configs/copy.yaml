types: {T: [float32, float16, int8]}
inputs: {x: "T[m, n]"}
outputs: {out: "T[m, n]"}
reference: references.py:copy
shapes: {m: 1001, n: 1040}
implementations:
  tma:
    backend: cuda
    source: tma.cu
    targets: sm_90
    tunables: {ROWS: 16, ROW_BYTES: 128, SWIZZLE: 128}
    descriptors:
      source: {tensor: x, block: [ROWS, ROW_BYTES // T.size], swizzle: SWIZZLE}
      sink: {tensor: out, block: [ROWS, ROW_BYTES // T.size], swizzle: SWIZZLE}
    call: [source, sink]
    grid: [cdiv(m, ROWS), cdiv(n * T.size, ROW_BYTES)]
    block: 1
