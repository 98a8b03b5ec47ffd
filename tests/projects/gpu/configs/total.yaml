inputs:
  x: int32[n]
outputs:
  out: int64
reference: references.py:total
implementations:
  two_pass:
    backend: triton
    source: launches.py
    targets: sm_90
    tunables: {BLOCK: 1024, BINS: 8}
    workspace:
      partial: {type: "int64[BINS]", zeroed: true}
    launches:
      - {entry: add_blocks, grid: [cdiv(n, BLOCK)]}
      - {entry: add_up, grid: 1}
