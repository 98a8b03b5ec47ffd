inputs:
  x: float32[n]
outputs:
  out: float32
reference: references.py:total
implementations:
  drops_a_term:
    backend: c
    source: c/drops_a_term.c.j2
    tunables: {broken: [false, true]}
  unmasked_load:
    backend: triton
    source: triton/unmasked_load.py.j2
    targets: sm_90
    tunables: {broken: [false, true], BLOCK: 256}
    grid: 1
  lost_update:
    backend: triton
    source: triton/lost_update.py.j2
    targets: sm_90
    tunables: {broken: [false, true], BLOCK: 256}
    workspace: {state: {type: "int32[2]", zeroed: true}}
    atomic: true
    grid: cdiv(n, BLOCK)
