inputs:
  x: float32[m, n]
  scale: float32 = 1
  bias: float32[n]?
outputs:
  out: {type: "float32[m, n]", in_place: x}
options:
  activation: [none, relu]
reference: references.py:affine
shapes: [{m: 2, n: 8}, {m: 64, n: 64}]
implementations:
  loop: {backend: c, source: affine.c.j2, targets: x86-64, flags: -s, constraints: 'has_bias == (activation == "relu")'}
