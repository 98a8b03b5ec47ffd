inputs:
  x: float32[n]
  y: float32[n]
outputs:
  out: float32[n]
reference: references.py:doubled
implementations:
  picky: {backend: c, source: plain.c, guard: "aligned(x, 128) and aligned(out, 256)"}
