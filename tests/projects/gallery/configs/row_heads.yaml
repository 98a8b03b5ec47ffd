inputs:
  table: float32[rows, cols]
  index: int32[n]
outputs:
  out: float32[n]
data:
  index: {range: [0, rows]}
reference: references.py:row_heads
implementations:
  narrow_row_start:
    backend: c
    source: c/narrow_row_start.c.j2
    tunables: {broken: [false, true]}
