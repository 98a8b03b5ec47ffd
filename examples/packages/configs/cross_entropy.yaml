inputs: {labels: "int64[*m]"}
outputs: {loss: {type: "float32[*m]", zeroed: true}}
updates: {logits: "bfloat16[*m, n]"}  # they become the gradient of the losses
reference: references.py:cross_entropy
data: references.py:labels
shapes: [{m: 8, n: 1000}, {m: 4096, n: 32000}]
implementations:
  liger:
    backend: triton
    module: liger_kernel.ops.cross_entropy
    entry: liger_cross_entropy_kernel
    targets: sm_90
    tunables: {num_warps: 32}
    let: {BLOCK_SIZE: "min(next_pow2(n), 32768)"}
    specialize: [BLOCK_SIZE]
    grid: m
    call: [logits, n, labels, 1, None, loss, None, 1, None, 0, None, 0, n, m, m, 0.0, -100, 0.0,
           0.0, "'none'", None, false, false, false, BLOCK_SIZE, false, false, true]
