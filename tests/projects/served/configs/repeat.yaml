module: ops
entry: repeat
targets: [sm_90]
general: false
specializations:
  - {out: fp32*/16}
tunables: {count: [i32, i32/16]}
