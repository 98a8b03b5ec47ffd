inputs:
  x: float32[n]
outputs:
  out: bfloat16[n]
reference: references.py:narrow
implementations:
  rounds_ties_away:
    backend: c
    source: c/rounds_ties_away.c.j2
    tunables: {broken: [false, true]}
  rounds_too_far:
    backend: c
    source: c/rounds_too_far.c.j2
    tunables: {broken: [false, true]}
