# yaml-language-server: $schema=../kernmill.schema.json
description: >-
  activation(x * weight + bias), a forward convolution of NHWC images. The last three scalars set
  the width apart from the height, unless they are -1.
types:
  T: [float32, bfloat16, float16]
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
      # One shape for each code path, since these shapes are verified too.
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
  # The implementations for sm_90a. Their expressions are tuned for an H100's 132 SMs, and give
  # right results with any number.
  split: &hopper
    backend: cuda
    source: conv2d/hopper.cu.j2
    include: common
    targets: sm_90a
    optional: true
    types: {T: [bfloat16, float16]}
    dynamic: [has_bias, activation]
    constraints: target == "sm_90a"
    tunables: {schedule: split, BM: 64, BN: 64}
    let: &product
      pixels: batch * ho * wo
      kg: k // groups
      down: cdiv(pixels, BM)
      across: cdiv(kg, BN)
      tiles: groups * down * across
      steps: r * s * cdiv(cg, 64)
      parts: 8 if tiles <= 14 and steps >= 24 else 4 if tiles <= 36 and steps >= 12 else 2
    # A step must not read past a group's last channel: the weights there are zero, but a NaN in the
    # next group's channels would still reach the sum.
    guard: [&whole_steps groups == 1 or cg % 64 == 0, steps >= parts]
    suits: tiles <= 60 and steps >= (24 if tiles > 36 else 10)
    grid: [down, across, groups * parts]
    cluster: [1, 1, parts]
    block: 256
    shared: 113 * 1024
    entry: conv2d
    call: [windows, filters, out_boxes, bias, out,
           int32(batch), groups, int32(cg), int32(kg), activation,
           int32(ho), int32(r), stride, padding, dilation,
           int32(wo), int32(s), int32(stride_x), int32(padding_x), int32(dilation_x)]
    descriptors:
      windows:
        tensor: x
        block: ["min(pixels, BM)", 64]
        swizzle: 128
        windows:
          size: [dilation * (r - 1) + 1, dilation_x * (s - 1) + 1]
          stride: [stride, stride_x]
          padding: [padding, padding_x]
      filters: {tensor: weight, shape: [k, r * s, cg], block: [BN, 1, 64], swizzle: 128}
      out_boxes: {tensor: out, shape: [pixels, groups, kg], block: [16, 1, 64], swizzle: 128}
    shapes: &gpu_shapes
      - {batch: 2, h: 96, w: 96, cg: 3, k: 64, r: 7, s: 7, stride: 2, padding: 3}
      - {batch: 4, h: 20, w: 20, cg: 32, k: 64, r: 3, s: 3, padding: 2, dilation: 2, groups: 2}
      - &depthwise {batch: 2, h: 30, w: 30, cg: 1, k: 24, r: 3, s: 3, padding: 1, groups: 24}
      - {batch: 1, h: 10, w: 10, cg: 320, k: 320, r: 3, s: 3, padding: 1}
      # One that suits each tile.
      - {batch: 4, h: 20, w: 20, cg: 64, k: 256, r: 3, s: 3, padding: 1}
      - {batch: 5, h: 80, w: 80, cg: 64, k: 128, r: 3, s: 3, padding: 1, stride: 2}
      - {batch: 5, h: 40, w: 40, cg: 192, k: 256, r: 1, s: 1}
      - {batch: 10, h: 40, w: 40, cg: 192, k: 64, r: 1, s: 1}
      - {batch: 10, h: 40, w: 40, cg: 192, k: 256, r: 1, s: 1}
      - {batch: 15, h: 40, w: 40, cg: 192, k: 128, r: 1, s: 1}
      - {batch: 20, h: 40, w: 40, cg: 192, k: 64, r: 1, s: 1}
  persistent:
    <<: *hopper
    tunables:
      - {schedule: persistent, BM: 64, BN: [64, 128, 256]}
      - {schedule: persistent, BM: 128, BN: [64, 256]}
      - {schedule: persistent, BM: 192, BN: 128}
      - {schedule: persistent, BM: 256, BN: 64}
    let:
      <<: *product
      # A tile's time depends on its area and its sides. Gathered rows cost more than columns.
      cost: cdiv(tiles, 132) * ((BM + 48) * (BN + 96))
      cheapest: {least: cost}
    guard: *whole_steps
    suits: cost == cheapest  # a decision tree cannot model wave quantisation
    grid: [1, 1, "min(tiles, 132)"]
    cluster: [1, 1, 1]
    block: 512 if BM == 192 else 384 if BM > 64 else 256
    shared: 227 * 1024
  depthwise:
    backend: cuda
    source: conv2d/depthwise.cu.j2
    include: common
    targets: sm_90
    optional: true
    types: {T: [bfloat16, float16]}
    dynamic: [has_bias, activation]
    tunables: {pixels: 8}
    guard:
      - cg == 1 and k == groups and k % 8 == 0 and aligned(x, 16) and aligned(out, 16)
      - max(numel(x), numel(weight), numel(out), h + 2 * padding, w + 2 * padding_x) < 2 ** 31
    grid: cdiv(batch * ho * cdiv(wo, pixels) * k // 8, 128)
    block: 128
    entry: conv2d
    call: [x, weight, bias, out, int32(batch), int32(c), activation,
           int32(h), int32(ho), int32(r), stride, padding, dilation,
           int32(w), int32(wo), int32(s), int32(stride_x), int32(padding_x), int32(dilation_x)]
    shapes: *depthwise
  # The fallback, which takes any call and builds for other GPUs too.
  gathered:
    backend: triton
    source: conv2d/gathered.py
    targets: sm_90
    optional: true
    types: {T: [bfloat16, float16]}
    dynamic: [has_bias, activation]
    tunables: {BM: 128, BN: 64, BK: 32, num_warps: 4, num_stages: 1}
    suits: cg % 8 or k // groups % 8 or groups > 1 and cg % 64
    grid: groups * cdiv(batch * ho * wo, BM) * cdiv(k // groups, BN)
    shapes: *gpu_shapes
