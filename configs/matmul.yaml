# yaml-language-server: $schema=../kernmill.schema.json
description: activation(a @ b + bias), for matrices or batches of them. a and b may be transposed.
types:
  - {T: float32, Out: float32}
  - {T: float64, Out: float64}
  - {T: int8, Out: int32}
  - {T: float16, Out: float16}
  - {T: bfloat16, Out: bfloat16}
inputs:
  a: {type: "T[batch?, m, k]", transposable: true}
  b: {type: "T[batch?, k, n]", transposable: true}
  bias: Out[n]?
outputs:
  out: Out[batch?, m, n]
options:
  activation: [none, relu, gelu, gelu_tanh]
requires: T != "int8" or activation in ("none", "relu")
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
    shapes:
      # One for each path, since these are verified too.
      - {m: 5, n: 8, k: 0}
      - {m: 200, n: 520, k: 400, has_bias: true, activation: relu}
      - {m: 3, n: 640, k: 320}
      - {m: 12, n: 320, k: 400, b_transposed: true}
      - {m: 400, n: 3, k: 600}
      - {m: 24, n: 40, k: 5000}
    spread:
      count: 60
      step: 4
      ranges: {m: [4, 700], n: [12, 2400], k: [24, 1400], b_transposed: [false, true]}
  tiled:
    backend: triton
    source: matmul/tiled.py
    targets: sm_90
    types: {T: [float16, bfloat16]}
    constraints: not (has_bias or a_transposed or b_transposed) and activation == "none"
    guard: batch == 1
    tunables:
      - {BM: 128, BN: 256, BK: 64, GROUP: 8, num_warps: 8, num_stages: 4}
      - {BM: 256, BN: 128, BK: 64, GROUP: 8, num_warps: 8, num_stages: 4}
      - {BM: 128, BN: 128, BK: 64, GROUP: 8, num_warps: [4, 8], num_stages: [3, 5]}
      - {BM: 128, BN: 128, BK: 32, GROUP: 8, num_warps: 8, num_stages: 3}
      - {BM: 64, BN: 128, BK: [64, 128], GROUP: 8, num_warps: 4, num_stages: 4}
      - {BM: 64, BN: [64, 32], BK: [64, 128], GROUP: 8, num_warps: 4, num_stages: 5}
      - {BM: 16, BN: [64, 32], BK: [128, 256], GROUP: 8, num_warps: 4, num_stages: 4}
    grid: [cdiv(m, BM) * cdiv(n, BN)]
    shapes:
      - {m: 5, n: 8, k: 0}
      - {m: 256, n: 256, k: 256}
      - {m: 512, n: 512, k: 512}
      - {m: 768, n: 768, k: 1024}
      - {m: 1024, n: 1024, k: 1024}
      - {m: 1280, n: 1536, k: 1024}
      - {m: 2048, n: 2048, k: 2048}
      - {m: 2304, n: 2560, k: 1024}
      - {m: 4096, n: 4096, k: 4096}
      - {m: 16, n: 4096, k: 4096}
      - {m: 128, n: 4096, k: 2048}
      - {m: 4096, n: 128, k: 2048}
      - {m: 256, n: 256, k: 8192}
      - {m: 4096, n: 2048, k: 128}
      - {m: 301, n: 523, k: 777}
      - {m: 2001, n: 1999, k: 1001}
    spread:
      - {count: 80, ranges: {m: [64, 4096], n: [128, 4096], k: [128, 4096]}, step: 8}
      # Rows of odd lengths turn the hinted variants away.
      - {count: 16, ranges: {m: [100, 4000], n: [100, 4000], k: [100, 4000]}}
