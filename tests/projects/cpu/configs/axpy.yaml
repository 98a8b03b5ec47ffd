types: {T: [float32, float64]}
inputs:
  x: T[n]
  y: T[n]
  alpha: T = 1
outputs:
  out: T[n]
reference: references.py:axpy
implementations:
  fast:
    backend: c
    source: axpy.c.j2
    types: {T: float32}
    tunables: {alignment: 64}
    guard: [aligned(x, alignment), n % 4 == 0]
  any:
    backend: c
    source: axpy.c.j2
    tunables: {alignment: 1}
