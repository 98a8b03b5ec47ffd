types: {T: [bool, int8, uint64, float16, bfloat16, float64, float8_e4m3fn, float8_e5m2]}
inputs: {value: T, like: "T[n]"}
outputs: {out: "T[n]"}
reference: references.py:fill
implementations:
  plain: {backend: cuda, source: fill.cu.j2, targets: sm_90, grid: "cdiv(n, 128)", block: 128}
