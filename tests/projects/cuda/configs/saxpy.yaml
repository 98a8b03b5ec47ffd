inputs: {alpha: float32, x: "float32[n]"}
updates: {y: "float32[n]"}
reference: references.py:saxpy
implementations:
  program:
    backend: cuda
    source: program.cu
    targets: [sm_80, sm_90]
    entry: saxpy
    call: [int32(n), alpha, x, y]
    grid: cdiv(n, 256)
    block: min(n, 256)
