# yaml-language-server: $schema=../kernmill.schema.json
description: The GELU of each element, exact or in its tanh form.
types:
  T: [float32]
inputs:
  x: {type: "T[*m, n]", strided: true}
outputs:
  out: {type: "T[*m, n]", strided: true, in_place: x}
options:
  approximate: [none, tanh]
reference: gelu/reference.py:gelu
peers: {torch: gelu/peers.py:with_torch}
build: tuned
implementations:
  flat:
    backend: c
    source: gelu/flat.c.j2
    include: common
    openmp: auto
    guard: stride(x, 1) == stride(out, 1) == 1
    call: [x, out, m, n,
           "leading_size(x, 0)", "leading_size(x, 1)", "leading_size(x, 2)",
           "leading_stride(x, 0)", "leading_stride(x, 1)", "leading_stride(x, 2)",
           "leading_stride(out, 0)", "leading_stride(out, 1)", "leading_stride(out, 2)"]
    shapes:
      - {m: 1, n: 3072}
      - {m: 67, n: 1001}
