# yaml-language-server: $schema=../kernmill.schema.json
description: The softmax of each row. An element of -inf gets 0.
types:
  T: [float32, bfloat16, float16]
inputs:
  x: T[m, n]
outputs:
  out: {type: "T[m, n]", in_place: x}
reference: softmax/reference.py:softmax
peers: {torch: softmax/peers.py:with_torch}
build: tuned
implementations:
  rows:
    backend: c
    source: softmax/rows.c.j2
    include: common
    types: {T: float32}
    openmp: auto
    shapes:
      - {m: 1000, n: 5}
      - {m: 200, n: 100}
      - {m: 128, n: 768}
      - {m: 1, n: 100003}
