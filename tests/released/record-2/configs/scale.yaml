inputs: {x: "float32[n]"}
outputs: {out: "float32[n]"}
options: {negate: [false, true]}
reference: scale.py:reference
flops: n
shapes: [{n: 1001}, {n: 4096}]
spread: {count: 2, ranges: {n: [16, 2048]}}
peers: {numpy: ["scale.py:reference", numpy.negative, absent.scale]}
on_failure: skip
implementations:
  loop:
    backend: c
    source: scale.c.j2
    targets: x86-64
    tunables: {step: [1, 3, 8]}
    guard: step != 8 or n % 8 == 0
