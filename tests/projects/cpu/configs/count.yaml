inputs:
  up: bool
updates:
  counts: uint8[n]
reference: references.py:count
implementations:
  loop: {backend: c, source: plain.c, guard: n < 5000}
