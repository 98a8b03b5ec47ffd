types: {T: bfloat16}
inputs: {x: "T[*m, n]", weight: "T[n]", eps: float32 = 1e-6}
outputs: {y: "T[*m, n]", rstd: "float32[*m]"}
reference: references.py:rms_norm
shapes: [{m: 8, n: 768}, {m: 4096, n: 4096}]
implementations:
  liger:
    backend: triton
    module: liger_kernel.ops.rms_norm
    entry: _rms_norm_forward_kernel
    targets: sm_90
    tunables: {num_warps: 8}
    let: {BLOCK_SIZE: next_pow2(n)}
    specialize: [BLOCK_SIZE]
    grid: m
    call: {Y_ptr: y, Y_row_stride: n, X_ptr: x, X_row_stride: n, W_ptr: weight, W_row_stride: 1,
           RSTD_ptr: rstd, RSTD_row_stride: 1, n_cols: n, offset: 0.0, casting_mode: 0,
           elementwise_affine: true}
