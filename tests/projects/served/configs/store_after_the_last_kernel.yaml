module: ops
entry: store_after_the_last_kernel
targets: [sm_90]
specializations:
  - {out: fp32*, launch_pdl: True}
