inputs:
  rows: {type: "float32[g, n]", list: true}
outputs:
  out: float32[n]
reference: references.py:total
implementations:
  pairs: {backend: c, source: total.cpp, call: [rows, out, g, n], guard: "aligned(rows, 8)"}
