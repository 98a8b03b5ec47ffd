inputs:
  x: float32[n]
  alpha: float32 = 1
  beta: float32 = 1
updates:
  y: float32[n]
reference: references.py:axpby
implementations:
  forgets_beta:
    backend: c
    source: c/forgets_beta.c.j2
    tunables: {broken: [false, true]}
