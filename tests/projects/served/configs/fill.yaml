module: ops
entry: fill
targets: [sm_90]
specializations:
  - {out: fp32*, shape: "(i32, i32)", wide: i64, precise: fp64, flag: u1}
