module: ops
entry: total
targets: [sm_90]
general: false
shared: {x: fp32*/16, out: fp32*/16, n: i32}
specializations:
  - {tunables: [{BLOCK: 64, EVEN: True}]}
  - {tunables: [{BLOCK: 32, EVEN: False}]}
tunables: {BLOCK: [64, 32]}
