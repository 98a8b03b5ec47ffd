types: {T: [float32, bfloat16]}
inputs: {x: "T[m, n]"}
outputs: {out: "T[m, n]"}
reference: references.py:reverse
shapes: {m: 3, n: 25600}
implementations:
  staged:
    backend: cuda
    source: reverse.cu.j2
    targets: sm_90
    tunables: {room: 102400}
    guard: n * T.size <= room
    grid: m
    block: 256
    shared: room
