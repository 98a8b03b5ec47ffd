inputs:
  x: bfloat16[rows, cols]
  weights: float32[cols]
outputs:
  out: float32[rows]
reference: references.py:weighted_sum
implementations:
  rounds_weights:
    backend: c
    source: c/rounds_weights.c.j2
    tunables: {broken: [false, true]}
