inputs:
  a: {type: "float16[g, m, k]", list: [m, k]}
  b: {type: "float16[g, k, n]", list: [k, n]}
outputs:
  c: {type: "float16[g, m, n]", list: [m, n]}
reference: references.py:grouped
flops: 2 * g * m * n * k
shapes: [{g: 3, m: 48, n: 32, k: 64}]
implementations:
  tiles:
    backend: triton
    source: grouped.py
    targets: sm_90
    tunables: {TILE: 32}
    workspace:
      sizes: {type: "int32[g, 3]", each: [m, n, k]}
    grid: [g, cdiv(m, TILE), cdiv(n, TILE)]
