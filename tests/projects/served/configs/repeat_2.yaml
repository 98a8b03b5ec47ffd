module: ops
entry: repeat_more
targets: [sm_90]
general: false
specializations:
  - {out: fp32*}
tunables: {count: i32/16}
