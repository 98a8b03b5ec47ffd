# yaml-language-server: $schema=../kernmill.schema.json
description: The product of two row-major matrices of any sizes.
types:
  T: [float32, float16, bfloat16]
inputs:
  a: T[m, k]
  b: T[k, n]
outputs:
  out: T[m, n]
reference: matmul/reference.py:matmul
peers: {numpy: numpy.matmul, torch: torch.matmul}
flops: 2 * m * n * k
build: tuned
implementations:
  packed:
    backend: c
    source: matmul/packed.c.j2
    types: {T: float32}
    tunables:
      # A tile of the result is mr rows of nv vectors. A block of a is mc x kc, one of b kc x nc.
      # With no record, the first that fits the target's registers is the one that runs.
      - {mr: 6, nv: 4, mc: 2064, kc: [256, 128, 512], nc: [512, 256]}
      - {mr: 6, nv: 2, mc: 2064, kc: [256, 128, 512], nc: [256, 128]}
      - {mr: 4, nv: 3, mc: 2064, kc: [256, 128, 512], nc: [288, 144]}
      - {mr: 8, nv: 3, mc: 2064, kc: [256, 512], nc: 288}
      - {mr: 12, nv: [2, 1], mc: 2064, kc: [256, 512], nc: 256}
    constraints:
      # The tile, a row of b and one element of a must all stay in vector registers.
      - mr * nv + nv + 1 <= (32 if target.vector_bytes == 64 or "aarch64" in target else 16)
      - nc % (nv * target.vector_bytes // T.size) == 0
    shapes:
      - {m: 5, n: 8, k: 0}
      - {m: 16, n: 16, k: 16}
      - {m: 64, n: 64, k: 64}
      - {m: 256, n: 256, k: 256}
      - {m: 301, n: 523, k: 777}
      - {m: 1024, n: 1024, k: 1024}
      - {m: 8, n: 1024, k: 1024}
      - {m: 64, n: 1024, k: 512}
      - {m: 1024, n: 16, k: 1024}
      - {m: 1024, n: 100, k: 256}
      - {m: 1024, n: 1024, k: 32}
      - {m: 96, n: 128, k: 4096}
    spread: {count: 64, ranges: {m: [16, 1024], n: [16, 1024], k: [16, 1024]}, step: 4}
  tiled:
    backend: triton
    source: matmul/tiled.py
    targets: sm_90
    types: {T: [float16, bfloat16]}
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
