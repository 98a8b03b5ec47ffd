types:
  T: [int8, uint64, float16, bfloat16, float32]
inputs:
  amount: T
  x: T[n]
outputs:
  out: T[n]
  seen: T
reference: references.py:shift
implementations:
  loop: {backend: c, source: shift.c.j2}
