inputs:
  gradients: {type: "float32[g, n]", list: n}
  rate: float32 = 0.5
updates:
  weights: {type: "float32[g, n]", list: n}
reference: references.py:step
shapes: [{g: 4, n: 300}, {g: 2, n: 0}]
implementations:
  loop:
    backend: c
    source: step.c
    workspace:
      lengths: {type: "int64[g]", each: n}
    call: {count: g}
  blocks:
    backend: cuda
    source: step.cu
    targets: sm_90
    optional: true
    workspace:
      lengths: {type: "int32[g]", each: n}
    call: [weights, gradients, lengths, rate]
    grid: [cdiv(n, 128), g]
    block: 128
