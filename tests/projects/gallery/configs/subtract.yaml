inputs:
  x: {type: "float32[*m, n]", strided: true}
  y: {type: "float32[*m, n]", strided: true, broadcast: true}
outputs:
  out: {type: "float32[*m, n]", strided: true}
reference: references.py:subtract
implementations:
  ignores_row_stride:
    backend: c
    source: c/strided_rows.c.j2
    tunables: {broken: [false, true], bug: ignores_row_stride}
    guard: stride(x, -1) == 1
  takes_another_stride:
    backend: c
    source: c/strided_rows.c.j2
    tunables: {broken: [false, true], bug: takes_another_stride}
    guard: stride(x, 0) % 8 == 0 and stride(y, 0) % 8 == 0 and stride(x, 1) == 1 and stride(y, 1) == 1
  writes_a_gap:
    backend: c
    source: c/strided_rows.c.j2
    tunables: {broken: [false, true], bug: writes_a_gap}
  unsigned_stride:
    backend: c
    source: c/strided_rows.c.j2
    tunables: {broken: [false, true], bug: unsigned_stride}
  mistakes_zero_stride:
    backend: c
    source: c/strided_rows.c.j2
    tunables: {broken: [false, true], bug: mistakes_zero_stride}
  narrow_offset:
    backend: c
    source: c/strided_rows.c.j2
    tunables: {broken: [false, true], bug: narrow_offset}
  ignores_column_stride:
    backend: c
    source: c/strided_rows.c.j2
    tunables: {broken: [false, true], bug: ignores_column_stride}
    guard: stride(x, 1) > 1 and stride(y, 0) == 0  # no contiguous call meets these
  swaps_leading_axes:
    backend: c
    source: c/swaps_leading_axes.c.j2
    tunables: {broken: [false, true]}
    guard: stride(x, 1) == 1 and stride(y, 1) == 1 and stride(out, 1) == 1
    call:
      [x, y, out, m, n, "leading_size(x, 0)", "leading_size(x, 1)", "leading_size(x, 2)",
       "leading_stride(x, 0)", "leading_stride(x, 1)", "leading_stride(x, 2)",
       "leading_stride(y, 0)", "leading_stride(y, 1)", "leading_stride(y, 2)",
       "leading_stride(out, 0)", "leading_stride(out, 1)", "leading_stride(out, 2)"]
  stores_contiguously:
    backend: triton
    source: triton/stores_contiguously.py.j2
    targets: sm_90
    tunables: {broken: [false, true], BLOCK: 64}
    guard: n <= BLOCK
    grid: m
