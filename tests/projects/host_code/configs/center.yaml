inputs:
  x: int32[n]
outputs:
  out: int32[n]
reference: references.py:center
implementations:
  main:
    backend: cuda
    source: center.cu
    targets: sm_90
    workspace: {total: "int32[1] = 0"}
    grid: min(cdiv(n, 256), 100)
    block: 256
