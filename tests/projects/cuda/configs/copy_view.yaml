types: {T: float32}
inputs: {x: {type: "T[*m, n]", strided: true}}
outputs: {out: {type: "T[*m, n]", strided: true}}
reference: references.py:copy
implementations:
  tma:
    backend: cuda
    source: tma.cu
    entry: copy
    targets: sm_90
    tunables: {ROWS: 16, ROW_BYTES: 128, SWIZZLE: 128}
    descriptors:
      source: {tensor: x, block: [ROWS, 32], swizzle: SWIZZLE}
      sink: {tensor: out, block: [ROWS, 32], swizzle: SWIZZLE}
    call: [source, sink]
    grid: [cdiv(m, ROWS), cdiv(n, 32)]
    block: 1
  tiles:
    backend: triton
    source: copy_tiles.py
    targets: [sm_80, sm_90]
    descriptors:
      source: {tensor: x, block: [16, 32]}
      sink: {tensor: out, block: [16, 32], shape: [m, n], strides: ["stride(out, 0)", "stride(out, 1)"]}
    grid: [cdiv(m, 16), cdiv(n, 32)]
