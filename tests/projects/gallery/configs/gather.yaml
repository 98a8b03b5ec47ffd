inputs:
  table: float32[rows]
  index: int32[n]
outputs:
  out: float32[n]
data:
  index: {range: [0, rows]}
reference: references.py:gather
implementations:
  narrow_index:
    backend: c
    source: c/narrow_index.c.j2
    tunables: {broken: [false, true]}
