# yaml-language-server: $schema=../kernmill.schema.json
description: activation(a @ b + bias), for the vectors, matrices and batches of torch.matmul.
types:
  - {T: float32, Out: float32}
  - {T: float64, Out: float64}
  - {T: int8, Out: int32}
  - {T: float16, Out: float16}
  - {T: bfloat16, Out: bfloat16}
  - {T: float8_e4m3fn, Out: bfloat16}
inputs:
  a: {type: "T[*batch, m?, k]", broadcast: true, strided: true, transposable: true}
  b: {type: "T[*batch, k, n?]", broadcast: true, strided: true, transposable: true}
  bias: Out[n]?
outputs:
  out: {type: "Out[*batch, m?, n?]", strided: true}
options:
  activation: [none, relu, gelu, gelu_tanh]
requires:
  - T != "int8" or activation in ("none", "relu")
  - T != "int8" or k < 131072  # a longer sum could overflow int32
reference: matmul/reference.py:matmul
peers: {numpy: matmul/reference.py:with_numpy, torch: matmul/peers.py:with_torch}
flops: 2 * batch * m * n * k
build: tuned
implementations:
  packed:
    backend: c
    source: matmul/packed.c.j2
    include: common
    libraries: m
    targets: [host, host+avx512vnni, host+avxvnni]
    types: {T: [float32, float64, int8]}
    openmp: auto
    dynamic: [has_bias, activation, a_transposed, b_transposed]
    tunables:
      # A tile of the result is mr rows of nv vectors, and a block of b about nc columns wide.
      # With no record, the first that suits the target is the one that runs.
      - {mr: 6, nv: 4, nc: 256}
      - {mr: 8, nv: 3, nc: 288}
      - {mr: 6, nv: 2, nc: 128}
      - {mr: 4, nv: 3, nc: 144}
    constraints:
      # The tile, a row of b and one element of a take most of the vector registers.
      - 0 <= (32 if target.vector_bytes == 64 or "aarch64" in target else 16) - mr * nv - nv - 1 < 8
      - 4 % nv == 0 if T == "int8" else "vnni" not in target
      - target.vector_bytes == 32 or "+avxvnni" not in target
    guard:
      - stride(a, 1 if a_transposed else 2) == stride(b, 1 if b_transposed else 2) == 1
      - stride(out, 2) == 1
    call: [a, b, bias, out, m, n, k, activation, a_transposed, b_transposed,
           "stride(a, 1)", "stride(a, 2)", "stride(b, 1)", "stride(b, 2)", "stride(out, 1)",
           "leading_size(a, 0)", "leading_size(a, 1)", "leading_size(a, 2)",
           "leading_stride(a, 0)", "leading_stride(a, 1)", "leading_stride(a, 2)",
           "leading_stride(b, 0)", "leading_stride(b, 1)", "leading_stride(b, 2)",
           "leading_stride(out, 0)", "leading_stride(out, 1)", "leading_stride(out, 2)"]
    shapes:
      # One shape for each code path, since these shapes are verified too. Their winners also serve
      # all larger calls, so none has a width that happens to fit only the second tile.
      - {m: 5, n: 8, k: 0}
      - {m: 204, n: 505, k: 400, has_bias: true, activation: relu}
      - {m: 3, n: 640, k: 320}
      - {m: 12, n: 320, k: 400, b_transposed: true}
      - {m: 17, n: 300, k: 200}
      - {m: 400, n: 3, k: 600}
      - {m: 24, n: 56, k: 5000}
    spread:
      count: 60
      step: 4
      ranges: {m: [4, 700], n: [12, 2400], k: [24, 1400], b_transposed: [false, true]}
  # The implementations for sm_90a. Their expressions are tuned for an H100's 132 SMs, and give
  # right results with any number. The runtime copies a transposed a, and a float8 b that is not
  # transposed.
  hopper: &hopper
    backend: cuda
    source: matmul/hopper.cu.j2
    include: common
    targets: sm_90a
    optional: true
    types: {T: [bfloat16, float16]}
    dynamic: [has_bias, activation]
    constraints: [&layouts not a_transposed and (b_transposed or T.size == 2), target == "sm_90a"]
    tunables:
      - {schedule: persistent, BM: 64, BN: [64, 96, 128, 192]}
      - {schedule: persistent, BM: 128, BN: [64, 96, 128, 160, 192, 224, 256]}
      - {schedule: persistent, BM: 192, BN: [96, 128, 192]}
      - {schedule: split, BM: 64, BN: [64, 128]}
      - {schedule: split, BM: 128, BN: 64}
      - {schedule: split, BM: 192, BN: 128}
    let:
      <<: &views
        # Where the matrices along the innermost leading axis share their b, and all their rows are
        # evenly spaced, they are stacked into one tall product.
        stacked: >-
          leading_size(a, 0) if leading_stride(b, 0) == 0 and (m == 1 or
          leading_stride(a, 0) == m * stride(a, 1) and leading_stride(out, 0) == m * stride(out, 1))
          else 1
        rows: m * stacked
        products: batch // stacked
        inner: leading_size(a, 0) // stacked
        middle: leading_size(a, 1)
        outer: leading_size(a, 2)
        b_rows: n if b_transposed else k  # in memory
        b_length: k if b_transposed else n
        a0: leading_stride(a, 0)
        a1: leading_stride(a, 1)
        a2: leading_stride(a, 2)
        b0: leading_stride(b, 0)
        b1: leading_stride(b, 1)
        b2: leading_stride(b, 2)
        out0: leading_stride(out, 0)
        out1: leading_stride(out, 1)
        out2: leading_stride(out, 2)
        # A pitch is the stride between rows in memory.
        a_pitch: stride(a, 1) if m > 1 else leading_stride(a, 0)
        b_pitch: stride(b, 2 if b_transposed else 1)
        out_pitch: stride(out, 1) if m > 1 else leading_stride(out, 0)
        # Each has a bit set if any of the strides has it.
        input_strides: a_pitch | a0 | a1 | a2 | b_pitch | b0 | b1 | b2
        output_strides: out_pitch | out0 | out1 | out2
        is_unaligned: >-
          (k | input_strides) * T.size % 16 or (n | output_strides) % 8
          or input_strides < 0 or output_strides < 0
          or not (aligned(a, 16) and aligned(b, 16) and aligned(out, 16))
      splits: schedule == "split"
      down: cdiv(rows, BM)
      across: cdiv(n, BN)
      tiles: products * down * across
      waves: cdiv(tiles, 132)
      steps: cdiv(k * T.size, 128)
      parts: >-
        1 if not splits else 8 if tiles <= 15 and steps >= 20 else
        4 if tiles <= 30 and steps >= 10 else 3 if tiles <= 39 and steps >= 8 else 2
      # Rows that straddle L2's lines take nearly twice as long to load.
      a_straddles: stride(a, 1) * T.size % 128 > 0
      b_straddles: b_pitch * T.size % 128 > 0 or not b_transposed and BN % 64 > 0
      # A cost model, fitted on an H100: a smooth maximum of the times that the tensor cores, L2 and
      # memory need, plus the epilogue.
      mma_time: waves * cdiv(steps, parts) * (BM * BN + 2400)
      a_loads: >-
        min(rows, BM) * (1 + 0.9 * a_straddles) *
        (0.5 if not splits and rows > BM and products * down * cdiv(across, 4) <= 30 * waves else 1)
      b_loads: BN * (1 + 0.9 * b_straddles) * (1 if down % 2 else 0.55)
      l2_time: 0.49 * tiles * steps * (a_loads + b_loads)
      memory_time: 2.85 * products * (rows + n) * steps
      epilogue_time: min(rows, BM) * BN * (10 if splits else 2.4 * waves)
      cost: >-
        1e30 if splits and (tiles > 66 or steps < 2) else
        (mma_time ** 3 + l2_time ** 3 + memory_time ** 3) ** (1 / 3) + epilogue_time
      cheapest: {least: cost}
      # Clusters of x by y tiles multicast their loads, which pays where L2 is the limit. An H100
      # has room for 15 clusters of 8 blocks, 30 of 4, or 66 of 2.
      multicasts: >-
        rows > BM and steps > 11 and
        (splits or a_straddles or b_straddles or BM > BN and BM * BN < 10000)
      pairs: 120 // next_pow2(2 * parts) // 15 * 15 if splits else 66 * waves  # that fit at once
      width: 2 if splits else 4
      fits_2d: >-
        products * cdiv(down, 2) * cdiv(across, width) <= 15 * (parts == 2 if splits else waves)
      fits_columns: products * cdiv(down, 2) * across <= pairs
      fits_rows: products * down * cdiv(across, width) <= (pairs if splits else 30 * waves)
      x: 2 if multicasts and (fits_2d or fits_columns and (splits or not fits_rows)) else 1
      y: width if multicasts and (fits_2d or fits_rows and not (splits and fits_columns)) else 1
      clusters: >-
        15 if multicasts and fits_2d else 30 if multicasts and fits_rows else
        66 if multicasts and fits_columns else min(tiles, 132)
    guard:
      - &whole_rows stride(a, 2) == stride(out, 2) == 1 and (b_transposed or stride(b, 2) == 1)
      - k * T.size % 16 == 0 and n % 8 == 0
      - not splits or steps >= 2
    suits: cost == cheapest  # a decision tree cannot model wave quantisation
    grid:
      - x * (cdiv(down, x) if splits else 1)
      - y * (cdiv(across, y) if splits else 1)
      - products * parts if splits else clusters
    cluster: [x, y, parts]
    block: &threads 512 if BM == 192 else 384 if BM > 64 else 256
    shared: (113 if splits and BM == BN == 64 else 227) * 1024
    entry: matmul
    call: [a_boxes, b_boxes, b_rest, out_boxes, out_rest, bias, out,
           activation, int32(products), int32(rows), int32(n), int32(k),
           uint32(inner), uint32(middle), out_pitch, out0, out1, out2]
    descriptors:
      a_boxes:
        tensor: a
        shape: [outer, middle, inner, rows, k]
        strides: [a2, a1, a0, a_pitch, 1]
        block: [1, 1, 1, "min(rows, BM) // y", 128 // T.size]
        swizzle: 128
      b_boxes: &b_boxes
        tensor: b
        shape: [outer, middle, inner, b_rows, b_length]
        strides: [b2, b1, b0, b_pitch, 1]
        block: [1, 1, 1, (BN if b_transposed else 64) // x, 128 // T.size]
        swizzle: 128
      b_rest: {<<: *b_boxes, block: [1, 1, 1, 64 // x, BN % 64 or 64]}
      out_boxes: &out_boxes
        tensor: out
        shape: [outer, middle, inner, rows, n]
        strides: [out2, out1, out0, out_pitch, 1]
        block: [1, 1, 1, 16, 64]
        swizzle: 128
      out_rest: {<<: *out_boxes, block: [1, 1, 1, 16, BN % 64 or 64]}
    shapes: &gpu_shapes
      - {m: 5, n: 8, k: 0}
      - {m: 16, n: 1024, k: 3072}
      - {m: 99, n: 1152, k: 1600}
      - {m: 200, n: 512, k: 256}
      - {m: 256, n: 512, k: 3072}
      - {m: 300, n: 1616, k: 1040}
      - {m: 704, n: 1536, k: 512}
      - {m: 1408, n: 1536, k: 256}
      - {m: 1408, n: 3072, k: 256}
      - {m: 501, n: 523, k: 777}
      - {m: 1401, n: 1499, k: 301}
  hopper8:
    <<: *hopper
    types: {T: float8_e4m3fn}
    tunables:
      - {schedule: persistent, BM: 64, BN: [64, 128]}
      - {schedule: persistent, BM: 128, BN: [64, 128, 160, 192]}
      - {schedule: persistent, BM: 256, BN: 128}
      - {schedule: split, BM: 64, BN: 64}
  padded:
    backend: cuda
    source: matmul/padded.cu.j2
    include: common
    targets: sm_90a
    optional: true
    types: {T: [bfloat16, float16]}
    dynamic: [has_bias, activation]
    constraints: [*layouts, target == "sm_90a"]
    tunables: [{BM: 64, BN: 128}, {BM: 128, BN: [128, 256]}]
    let:
      <<: *views
      tiles: products * cdiv(rows, BM) * cdiv(n, BN)
      cost: cdiv(tiles, 132) * ((BM + 72) * (BN + 80))
      cheapest: {least: cost}
      # The workspaces hold each matrix once, so they lack the axes along which it is broadcast.
      a_inner: inner if a0 else 1
      a_middle: middle if a1 else 1
      a_count: a_inner * a_middle * (outer if a2 else 1)
      b_inner: inner if b0 else 1
      b_middle: middle if b1 else 1
      b_count: b_inner * b_middle * (outer if b2 else 1)
      a_width: cdiv(k, 64) * 64
      b_width: cdiv(b_length, 64) * 64
      a_pieces: a_count * rows * cdiv(k, 512)
      b_pieces: b_count * b_rows * cdiv(b_length, 512)
    guard: [*whole_rows, a_pieces + b_pieces < 2 ** 31]
    suits:
      - is_unaligned
      - min(k, b_length) >= 8  # padding would make shorter rows many times larger
      - cost == cheapest
    workspace:
      padded_a: T[a_count, rows, a_width]
      padded_b: T[b_count, b_rows, b_width]
    descriptors:
      a_boxes:
        tensor: padded_a
        shape: [outer, middle, inner, rows, a_width]
        strides:
          - a_middle * a_inner * rows * a_width if a2 else 0
          - a_inner * rows * a_width if a1 else 0
          - rows * a_width if a0 else 0
          - a_width
          - 1
        block: [1, 1, 1, "min(rows, BM)", 64]
        swizzle: 128
      b_boxes:
        tensor: padded_b
        shape: [outer, middle, inner, b_rows, b_width]
        strides:
          - b_middle * b_inner * b_rows * b_width if b2 else 0
          - b_inner * b_rows * b_width if b1 else 0
          - b_rows * b_width if b0 else 0
          - b_width
          - 1
        block: [1, 1, 1, BN if b_transposed else 64, 64]
        swizzle: 128
    launches:
      - entry: pad
        call: [a, b, padded_a, padded_b,
               uint32(rows), uint32(n), uint32(k), uint32(a_pieces), uint32(b_pieces),
               uint32(a_inner), uint32(a_middle), a_pitch, a0, a1, a2,
               uint32(b_inner), uint32(b_middle), b_pitch, b0, b1, b2]
        grid: cdiv(a_pieces + b_pieces, 8)
        block: 256
      - entry: matmul
        call: [a_boxes, b_boxes, bias, out,
               activation, int32(products), int32(rows), int32(n), int32(k),
               uint32(inner), uint32(middle), out_pitch, out0, out1, out2]
        grid: [1, 1, "min(tiles, 132)"]
        block: *threads
        shared: 227 * 1024
    shapes: *gpu_shapes
  vector:
    backend: cuda
    source: matmul/vector.cu.j2
    include: common
    targets: sm_90
    optional: true
    types: {T: [bfloat16, float16, float8_e4m3fn]}
    dynamic: [has_bias, activation]
    constraints: [not a_transposed and not b_transposed, 'target in ("sm_90", "sm_90a")']
    let:
      <<: *views
      threads: min(next_pow2(cdiv(k * T.size, 64)), 512)
      rows_in_block: 1 if threads > 32 else 256 // threads
    guard: [n == 1, *whole_rows]
    entry: matmul
    call: [a, b, bias, out, activation, int32(batch * m), uint32(rows), int32(k),
           uint32(inner), uint32(middle),
           a_pitch, a0, a1, a2, b_pitch, b0, b1, b2, out_pitch, out0, out1, out2]
    grid: cdiv(batch * m, rows_in_block)
    block: [threads, rows_in_block]
    shapes: [{m: 301, n: 1, k: 1000}, {m: 9, n: 1, k: 40001}]
  # The fallback, which takes any call and builds for other GPUs too.
  tiled:
    backend: triton
    source: matmul/tiled.py
    targets: sm_90
    optional: true
    types: {T: [bfloat16, float16, float8_e4m3fn]}
    dynamic: [has_bias, activation]
    constraints:
      - *layouts
      - T.size == 2 or target not in ("sm_80", "sm_86", "sm_87")  # which have no float8
    tunables: {BM: 64, BN: 64, BK: 64, num_warps: 4, num_stages: 3}
    let: *views
    guard: *whole_rows
    suits: is_unaligned and n > 1
    call: [a, b, bias, out, rows, n, k, inner, middle,
           a_pitch, a0, a1, a2, b_pitch, b0, b1, b2, out_pitch, out0, out1, out2]
    grid: products * cdiv(rows, BM) * cdiv(n, BN)
    shapes: *gpu_shapes
