inputs:
  x: float32[rows, cols]
outputs:
  out: float32[rows]
reference: references.py:variance
implementations:
  cancels_squares:
    backend: c
    source: c/cancels_squares.c.j2
    tunables: {broken: [false, true]}
