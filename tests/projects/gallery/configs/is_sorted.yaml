inputs:
  x: float32[n]
outputs:
  out: bool
reference: references.py:is_sorted
implementations:
  skips_seams:
    backend: c
    source: c/skips_seams.c.j2
    tunables: {broken: [false, true]}
