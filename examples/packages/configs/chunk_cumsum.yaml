inputs: {s: "bfloat16[B, T, H, S]"}
outputs: {o: "float32[B, T, H, S]"}
options: {BT: 64}
reference: references.py:chunk_cumsum
shapes: [{B: 4, T: 4096, H: 16, S: 128}]
implementations:
  fla:
    backend: triton
    module: fla.ops.utils.cumsum
    entry: chunk_local_cumsum_vector_kernel
    targets: sm_90
    specialize: [H, S]
    grid: ["cdiv(S, BS) * cdiv(T, BT)", B * H]
    call: {scale: None, cu_seqlens: None, chunk_indices: None, REVERSE: false, B: 0}  # B is unused
