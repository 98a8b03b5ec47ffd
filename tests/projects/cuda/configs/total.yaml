types: {T: [float32, float64]}
inputs: {x: "T[n]"}
outputs: {out: "T[1]"}
reference: references.py:total
shapes: {n: 1000003}
implementations:
  tree:
    backend: cuda
    source: reduce.cu
    targets: sm_90
    tunables: {BLOCK: [128, 512]}
    workspace: {sums: "T[264]"}
    launches:
      - entry: reductions::sum<T, BLOCK>
        call: [x, sums, int32(n)]
        grid: 264
        block: BLOCK
      - entry: reductions::sum<T, BLOCK>
        call: [sums, out, int32(264)]
        grid: 1
        block: BLOCK
