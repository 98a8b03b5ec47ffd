inputs:
  x: float32[rows, cols]
outputs:
  out: float32[rows]
data:
  x: {special: true}
reference: references.py:rowmax
implementations:
  starts_at_zero:
    backend: c
    source: c/starts_at_zero.c.j2
    tunables: {broken: [false, true]}
  loses_nan:
    backend: c
    source: c/loses_nan.c.j2
    tunables: {broken: [false, true]}
