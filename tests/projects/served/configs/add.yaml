module: ops
entry: add
targets: [sm_90]
shared: {x: fp32*/16, bias: None, out: fp32*/16, n: i32/16, alpha: fp32, FUNCTION: "named('ops:twice')", BLOCK: 64}
specializations:
  - {}
  - {x: fp32*, bias: fp32*, out: fp32*, n: i32, FUNCTION: "named('ops:negate')"}
  - {x: fp32*, out: fp32*, n: i32, BLOCK: 256, num_ctas: 2}
  - {x: fp32*, out: fp32*, n: i32, launch_cooperative_grid: True}
