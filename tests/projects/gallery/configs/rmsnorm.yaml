inputs:
  x: float32[rows, cols]
  eps: float32 = 1e-7
outputs:
  out: float32[rows, cols]
reference: references.py:rmsnorm
implementations:
  no_epsilon:
    backend: c
    source: c/no_epsilon.c.j2
    tunables: {broken: [false, true]}
  missing_guard:
    backend: triton
    source: triton/missing_guard.py.j2
    targets: sm_90
    tunables: {broken: [false, true], BLOCK: 8192}
    guard: broken or cols <= BLOCK
    grid: rows
