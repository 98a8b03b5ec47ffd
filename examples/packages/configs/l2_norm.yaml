inputs: {x: "bfloat16[*T, D]", eps: float32 = 1e-6}
outputs: {y: "bfloat16[*T, D]", rstd: "float32[*T]"}
reference: references.py:l2_norm
shapes: [{T: 65536, D: 128}]
implementations:
  fla:
    backend: triton
    module: fla.modules.norm.l2norm
    entry: l2norm_fwd_kernel
    targets: sm_90
    specialize: [D]
    grid: cdiv(T, BT)
    call: {BD: next_pow2(D)}
