# Sets flags[0], and then waits for flags[1] if it is told to.
inputs:
  patience: int64 = 0
updates:
  flags: int32[2]
data: {flags: {range: [1, 100]}}  # so that verification never waits
reference: references.py:await_flag
implementations:
  loop: {backend: c, source: plain.c}
