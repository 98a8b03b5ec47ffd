inputs:
  x: int16[n]
  width: int8
outputs:
  padded: int16[length]
  total: int64
sizes:
  length: n + 2 * width
requires: width >= 0
reference: references.py:pad
implementations:
  loop: {backend: c, source: plain.c}
