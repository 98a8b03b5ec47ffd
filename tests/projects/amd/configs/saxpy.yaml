inputs:
  a: float32
  x: float32[n]
  y: float32[n]
outputs:
  out: {type: "float32[n]", in_place: y}
reference: references.py:saxpy
implementations:
  lanes:
    backend: amdgcn
    source: saxpy.s.j2
    targets: [gfx908, gfx90a, gfx942]
    tunables: {threads: [64, 256]}
    call: [a, int32(n), x, y, out]
    guard: n < 2 ** 30  # the offsets have 32 bits
    grid: cdiv(n, threads)
    block: threads
