description: Scales x and adds any bias.
inputs:
  x: float32[m, n]
  scale: float32 = 1
  bias: float32[n]?
outputs:
  out: {type: "float32[m, n]", in_place: x}
options:
  activation: [none, relu]
reference: references.py:affine
flops: 2 * m * n
implementations:
  loop: {backend: c, source: affine.c.j2}
