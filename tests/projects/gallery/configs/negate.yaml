inputs:
  x: bfloat16[m, n]
outputs:
  out: bfloat16[m, n]
reference: references.py:negate
implementations:
  shared_slot:
    backend: triton
    source: triton/shared_slot.py.j2
    targets: sm_90
    tunables: {broken: [false, true]}
    workspace: {slots: "bfloat16[cdiv(m, 48) * cdiv(n, 48) * 4096]"}
    grid: [cdiv(m, 48), cdiv(n, 48)]
