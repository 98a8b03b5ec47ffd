module: ops
entry: scale
targets: [sm_90]
pruned: true
shared: {x: fp32*/16, out: fp32*/16}
specializations:
  - {n: i32/16}
  - {n: i32, tunables: [{BLOCK: 32}]}
tunables: [{BLOCK: 128, num_warps: 4}, {BLOCK: 32, num_warps: 1}]
