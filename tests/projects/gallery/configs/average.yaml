inputs:
  x: uint8[n]
  y: uint8[n]
outputs:
  out: uint8[n]
reference: references.py:average
implementations:
  narrow_sum:
    backend: c
    source: c/narrow_sum.c.j2
    tunables: {broken: [false, true]}
