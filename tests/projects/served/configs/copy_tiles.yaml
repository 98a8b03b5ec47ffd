module: ops
entry: copy_tiles
targets: [sm_90]
specializations:
  - {source: "tensordesc<fp32[16, 32]>", out: fp32*, rows: i32}
tunables: {ROWS: 16}
