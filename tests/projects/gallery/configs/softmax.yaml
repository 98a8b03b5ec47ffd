inputs:
  x: float32[rows, cols]
outputs:
  out: float32[rows, cols]
reference: references.py:softmax
implementations:
  no_maximum:
    backend: c
    source: c/no_maximum.c.j2
    tunables: {broken: [false, true]}
  pads_with_zero:
    backend: triton
    source: triton/pads_with_zero.py.j2
    targets: sm_90
    tunables: {broken: [false, true], BLOCK: 512}
    guard: cols <= BLOCK
    grid: rows
  tied_pieces:
    backend: c
    source: c/tied_pieces.c.j2
    tunables: {broken: [false, true]}
  short_maximum:
    backend: c
    source: c/short_maximum.c.j2
    tunables: {broken: [false, true]}
