inputs: {x: "float16[m, n]", width: int32, start: int32, step: int32}
outputs: {out: "float16[m, width]", first: "float16[m]"}
requires: [start >= 0, step > 0, start + (width - 1) * step < n]
reference: reference.py:window
shapes:
  - {m: 16, n: 64, width: 32, start: 16, step: 1}
  - {m: 3, n: 77, width: 16, start: 3, step: 2}
implementations:
  main: {backend: triton, targets: [sm_90, gfx942], source: kernels.py, entry: window,
         grid: [m, "cdiv(width, 1024)"]}
