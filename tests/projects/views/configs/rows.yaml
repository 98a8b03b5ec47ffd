description: Adds x to total, and returns x + y. Rows must be contiguous and evenly spaced.
inputs:
  x: {type: "float32[*m, n]", strided: true}
  y: {type: "float32[*m, n]", strided: true, broadcast: true}
outputs:
  out: {type: "float32[*m, n]", strided: true, in_place: x}
updates:
  total: {type: "float32[*m, n]", strided: true}
reference: references.py:rows
shapes: {m: 3, n: 8}
implementations:
  loop:
    backend: c
    source: rows.c
    entry: rows
    guard:
      - leading_size(x, 1) == 1
      - stride(x, 1) == stride(y, 1) == stride(out, 1) == stride(total, 1) == 1
      - aligned(x, 8)
    call: [x, y, out, total, m, n, "stride(x, 0)", "stride(y, 0)", "stride(out, 0)", "stride(total, 0)"]
