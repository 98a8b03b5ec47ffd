types: {T: bfloat16}
inputs: {grad_y: "T[*m, n]", x: "T[*m, n]", weight: "T[n]", rstd: "float32[*m]"}
sizes: {parts: "min(m, 132)"}  # each program gives one part of the sum for grad_weight
outputs: {grad_x: "T[*m, n]", grad_weight: "float32[parts, n]"}
reference: references.py:rms_norm_backward
shapes: [{m: 8, n: 768}, {m: 64, n: 4096}, {m: 4096, n: 4096}]
implementations:
  liger:
    backend: triton
    module: liger_kernel.ops.rms_norm
    entry: _rms_norm_backward_kernel
    targets: sm_90
    tunables: {num_warps: 8}
    let: {BLOCK_SIZE: next_pow2(n)}
    specialize: [BLOCK_SIZE]
    grid: parts
    call: [grad_y, n, grad_x, n, x, n, T, weight, 1, rstd, 1, grad_weight, n, m, n, 0.0,
           cdiv(m, parts), 0, true]
