# yaml-language-server: $schema=../kernmill.schema.json
description: >-
  activation(x * weight + bias), a forward convolution of NHWC images. The last three scalars set
  the width apart from the height, unless they are -1.
types:
  T: [float32]
inputs:
  x: T[batch, h, w, c]
  weight: T[k, r, s, cg]
  bias: T[k]?
  stride: int32 = 1
  padding: int32 = 0
  dilation: int32 = 1
  groups: int32 = 1
  stride_w: int32 = -1
  padding_w: int32 = -1
  dilation_w: int32 = -1
outputs:
  out: T[batch, ho, wo, k]
options:
  activation: [none, relu, gelu, gelu_tanh]
sizes:
  c: cg * groups
  stride_x: stride if stride_w == -1 else stride_w
  padding_x: padding if padding_w == -1 else padding_w
  dilation_x: dilation if dilation_w == -1 else dilation_w
  ho: (h + 2 * padding - dilation * (r - 1) - 1) // stride + 1
  wo: (w + 2 * padding_x - dilation_x * (s - 1) - 1) // stride_x + 1
requires:
  - stride > 0 and stride_x > 0
  - padding >= 0 and padding_x >= 0
  - dilation > 0 and dilation_x > 0
  - groups > 0 and k % groups == 0
  - ho > 0 and wo > 0
reference: conv2d/reference.py:conv2d
peers: {torch: conv2d/peers.py:with_torch}
flops: 2 * batch * ho * wo * k * r * s * cg
build: tuned
implementations:
  implicit:
    backend: c
    source: conv2d/implicit.c.j2
    include: common
    types: {T: float32}
    openmp: auto
    dynamic: [has_bias, activation]
    tunables:
      # A tile of the result is mr pixels of nv vectors, and a block of weights about nc filters.
      - {mr: 6, nv: 4, nc: 256}
      - {mr: 8, nv: 3, nc: 288}
      - {mr: 6, nv: 2, nc: 128}
      - {mr: 4, nv: 3, nc: 144}
    constraints:
      # The tile, a row of weights and one input take most of the vector registers.
      - 0 <= (32 if target.vector_bytes == 64 or "aarch64" in target else 16) - mr * nv - nv - 1 < 8
    shapes:
      # One for each path, since these are verified too.
      - {batch: 1, h: 56, w: 56, cg: 3, k: 64, r: 7, s: 7, stride: 2, padding: 3}
      - {batch: 1, h: 20, w: 20, cg: 64, k: 128, r: 3, s: 3, padding: 1}
      - {batch: 2, h: 10, w: 10, cg: 320, k: 320, r: 1, s: 1}
      - {batch: 1, h: 20, w: 20, cg: 16, k: 64, r: 3, s: 3, padding: 2, dilation: 2, groups: 2}
      - {batch: 1, h: 20, w: 20, cg: 1, k: 152, r: 3, s: 3, padding: 1, groups: 152}
      - {batch: 1, h: 9, w: 9, cg: 4, k: 100, r: 3, s: 3, stride: 2, padding: 1, groups: 25}
    spread:
      - count: 12
        step: 4
        ranges:
          {batch: 1, h: [8, 48], w: [8, 48], cg: [32, 400], k: [32, 600], r: 3, s: 3, padding: 1}
      - count: 12
        step: 4
        ranges: {batch: 1, h: [8, 48], w: [8, 48], cg: [32, 1200], k: [32, 1200], r: 1, s: 1}
