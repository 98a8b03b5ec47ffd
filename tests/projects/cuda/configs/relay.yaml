inputs: {x: "float32[n]"}
outputs: {out: "float32[n]"}
reference: references.py:doubled
implementations:
  clustered:
    backend: cuda
    source: relay.cu.j2
    targets: sm_90
    tunables: {blocks: [2, 16]}
    grid: cdiv(n, 64 * blocks) * blocks
    block: 64
    cluster: blocks
