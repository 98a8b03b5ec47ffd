inputs: {x: "int64[n]"}
outputs: {out: "int64[n]"}
reference: references.py:centred
data: {x: {range: [-1000, 1000]}}
implementations:
  early:
    backend: cuda
    source: centred.cu
    targets: sm_90
    starts_early: true
    workspace:
      total: int64[1] = 0
    launches:
      - {entry: add_up, call: [x, total, n], grid: "cdiv(n, 256)", block: 256}
      - {entry: subtract, call: [x, total, out, n], grid: "cdiv(n, 256)", block: 256}
