inputs:
  x: int32[n]
outputs:
  out: int64
reference: references.py:total
implementations:
  two_pass:
    backend: c
    source: plain.c
    tunables: {BLOCK: 16}
    workspace:
      partial: int64[cdiv(n, BLOCK)] = 0
    launches:
      - {entry: add_blocks, call: [x, partial, n, BLOCK]}
      - {entry: add_up, call: [partial, out, numel(partial)]}
