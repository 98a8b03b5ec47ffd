inputs:
  alpha: float32 = 1
  x: float32[n]
  y: float32[n]
outputs:
  out: float32[n]
reference: references.py:axpy
implementations:
  missed_tail:
    backend: c
    source: c/missed_tail.c.j2
    tunables: {broken: [false, true], tile: 16}
  exact_tile:
    backend: c
    source: c/exact_tile.c.j2
    tunables: {broken: [false, true], tile: 48}
  writes_past_end:
    backend: c
    source: c/writes_past_end.c.j2
    tunables: {broken: [false, true]}
  reads_past_end:
    backend: c
    source: c/reads_past_end.c.j2
    tunables: {broken: [false, true]}
  reads_before_start:
    backend: c
    source: c/reads_before_start.c.j2
    tunables: {broken: [false, true]}
  changes_input:
    backend: c
    source: c/changes_input.c.j2
    tunables: {broken: [false, true]}
  ignores_scalar:
    backend: c
    source: c/ignores_scalar.c.j2
    tunables: {broken: [false, true]}
  short_mantissa:
    backend: c
    source: c/short_mantissa.c.j2
    tunables: {broken: [false, true]}
  assumes_alignment:
    backend: c
    source: c/assumes_alignment.c.j2
    tunables: {broken: [false, true]}
    guard: [aligned(x, 16), n % 8 == 0]
  keeps_state:
    backend: c
    source: c/keeps_state.c.j2
    tunables: {broken: [false, true]}
  changes_rounding:
    backend: c
    source: c/changes_rounding.c.j2
    tunables: {broken: [false, true]}
  exits:
    backend: c
    source: c/exits.c.j2
    tunables: {broken: [false, true]}
  unmasked_store:
    backend: triton
    source: triton/unmasked_store.py.j2
    targets: sm_90
    tunables: {broken: [false, true], BLOCK: 256}
    grid: [cdiv(n, BLOCK)]
  short_grid:
    backend: triton
    source: triton/short_grid.py.j2
    targets: sm_90
    tunables: {broken: [false, true], BLOCK: 256}
    grid: max(n // BLOCK, 1) if broken else cdiv(n, BLOCK)
  through_half:
    backend: triton
    source: triton/through_half.py.j2
    targets: sm_90
    tunables: {broken: [false, true], BLOCK: 256}
    grid: [cdiv(n, BLOCK)]
  stores_to_input:
    backend: triton
    source: triton/stores_to_input.py.j2
    targets: sm_90
    tunables: {broken: [false, true], BLOCK: 256}
    grid: [cdiv(n, BLOCK)]
  skips_repeats:
    backend: c
    source: c/skips_repeats.c.j2
    tunables: {broken: [false, true]}
  guarded_tail:
    backend: c
    source: c/guarded_tail.c.j2
    tunables: {broken: [false, true]}
    guard: n >= 20000
  second_path:
    backend: c
    source: c/second_path.c.j2
    tunables: {broken: [false, true]}
  negative_scalar:
    backend: c
    source: c/negative_scalar.c.j2
    tunables: {broken: [false, true]}
