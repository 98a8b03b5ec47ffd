# Two launches of one file, with a zeroed workspace between them.
inputs:
  x: int32[n]
outputs:
  out: int32[]
reference: references.py:total
implementations:
  atomic:
    backend: amdgcn
    source: total.s.j2
    targets: gfx942
    guard: n < 2 ** 29
    workspace:
      sum: {type: "int32[1]", zeroed: true}
    launches:
      - {entry: add, call: [x, sum, int32(n)], grid: "cdiv(n, 128)", block: 128, shared: 4}
      - {entry: hand_over, call: [sum, out], grid: 1, block: 1}
