inputs: {x: "float16[m, 1024]"}
outputs: {out: "float16[m, 1024]"}
reference: reference.py:copy
x-common: &common {backend: triton, targets: sm_90, source: kernels.py, entry: rows, grid: m}
implementations:
  literal: {<<: *common, call: [x, out, 1024, 1]}
  strides: {<<: *common, call: [x, out, stride(x, 0), stride(x, 1)]}
  widened: {<<: *common, entry: widened, call: [x, out, 1024, 1]}
  general: {<<: *common, entry: general, call: [x, out, stride(x, 0), stride(x, 1)]}
