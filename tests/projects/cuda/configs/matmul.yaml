inputs: {a: "float16[m, k]", b: "float16[k, n]"}
outputs: {out: "float16[m, n]"}
reference: references.py:matmul
implementations:
  described:
    backend: triton
    source: described.py
    targets: [sm_80, sm_90]
    tunables: {TILE: 128, DEPTH: 32, num_ctas: [1, 2]}
    descriptors:
      a_tiles: {tensor: a, block: [TILE, DEPTH]}
      b_tiles: {tensor: b, block: [DEPTH, TILE]}
      out_tiles: {tensor: out, block: [TILE, TILE]}
    grid: [cdiv(m, TILE), cdiv(n, TILE)]
