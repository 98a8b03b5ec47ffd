inputs:
  x: float32[length]
  weights: float32[k]
  gain: float32 = 1
  cycles: int64 = 0
outputs:
  out: float32[n]
sizes: {n: length - k + 1}
requires: [k < 8, k <= length, 0 <= cycles <= 1000000]
shapes: {length: 4096, k: 5}
reference: references.py:filter
implementations:
  main:
    backend: cuda
    source: filter.cu
    targets: sm_90
    constants:
      taps: weights
      count: k
      config::output: {gain: gain, values: out}
      shifts: [0, k]
    tunables: {THREADS: [128, 256]}
    call: [x, n, cycles]
    grid: min(cdiv(n, THREADS), 8)
    block: THREADS
