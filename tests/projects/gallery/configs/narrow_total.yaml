inputs:
  x: bfloat16[n]
outputs:
  out: bfloat16
reference: references.py:total
implementations:
  truncates_total:
    backend: c
    source: c/truncates_total.c.j2
    tunables: {broken: [false, true]}
