types: {T: bfloat16}
inputs: {gate: "T[*m, n]", up: "T[*m, n]"}
outputs: {out: "T[*m, n]"}
reference: references.py:swiglu
shapes: [{m: 8, n: 3072}, {m: 4096, n: 14336}]
implementations:
  liger:
    backend: triton
    module: liger_kernel.ops.swiglu
    entry: _swiglu_forward_kernel
    targets: sm_90
    tunables: {num_warps: 16}
    specialize: [n]
    grid: m
    call: {a_ptr: gate, b_ptr: up, c_ptr: out, stride: n, gate_multiplier: 1.0, n_cols: n,
           BLOCK_SIZE: next_pow2(n)}
