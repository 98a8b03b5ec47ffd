# yaml-language-server: $schema=../kernmill.schema.json
# lib.matmul(a, b): the product of two row-major matrices of any sizes.
types:
  T: [float32, float16, bfloat16]
inputs:
  a: T[m, k]
  b: T[k, n]
outputs:
  out: T[m, n]
reference: matmul/reference.py:matmul
shapes:
  - {m: 256, n: 256, k: 256}
  - {m: 301, n: 523, k: 777}
  - {m: 1024, n: 1024, k: 1024}
  - {m: 4096, n: 4096, k: 4096}
  - {m: 5, n: 8, k: 0}
flops: 2 * m * n * k
implementations:
  packed:
    backend: c
    source: matmul/packed.c.j2
    types: {T: float32}
    tunables:
      # A tile of the result is mr rows of nv vectors. A block of a is mc x kc, one of b kc x nc.
      # The first tile that fits the target's registers is the one that runs.
      - {mr: 6, nv: 4, mc: 2064, kc: 256, nc: 512}
      - {mr: 6, nv: 2, mc: 2064, kc: 256, nc: 256}
      - {mr: 4, nv: 3, mc: 2064, kc: 256, nc: 288}
    constraints:
      # The tile, a row of b and one element of a must all stay in vector registers.
      - mr * nv + nv + 1 <= (32 if target.vector_bytes == 64 or target == "aarch64" else 16)
      - nc % (nv * target.vector_bytes // T.size) == 0
  tiled:
    backend: triton
    source: matmul/tiled.py
    targets: sm_90
    types: {T: [float16, bfloat16]}
    tunables:
      - {BM: 128, BN: 256, BK: 64, GROUP: 8, num_warps: 8, num_stages: 4}
    grid: [cdiv(m, BM) * cdiv(n, BN)]
