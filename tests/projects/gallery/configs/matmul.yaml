inputs:
  a: float32[m, k]
  b: float32[k, n]
outputs:
  out: float32[m, n]
flops: 2 * m * n * k
reference: references.py:matmul
implementations:
  adds_to_output:
    backend: c
    source: c/adds_to_output.c.j2
    tunables: {broken: [false, true]}
  swapped_sizes:
    backend: c
    source: c/swapped_sizes.c.j2
    tunables: {broken: [false, true]}
  last_row:
    backend: c
    source: c/last_row.c.j2
    tunables: {broken: [false, true]}
  tf32:
    backend: triton
    source: triton/tf32.py.j2
    targets: sm_90
    tunables: {broken: [false, true], BLOCK: 32}
    grid: [cdiv(m, BLOCK), cdiv(n, BLOCK)]
  ragged_depth:
    backend: triton
    source: triton/ragged_depth.py.j2
    targets: sm_90
    tunables: {broken: [false, true], BLOCK: 32}
    grid: [cdiv(m, BLOCK), cdiv(n, BLOCK)]
  sampled_weights:
    backend: c
    source: c/sampled_weights.c.j2
    tunables: {broken: [false, true]}
