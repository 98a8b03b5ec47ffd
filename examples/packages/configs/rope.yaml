types: {T: bfloat16}
inputs: {cos: "T[sl, hd]", sin: "T[sl, hd]"}
updates: {q: "T[batch, sl, n_qh, hd]", k: "T[batch, sl, n_kh, hd]"}
requires: hd % 2 == 0
reference: references.py:rope
shapes: [{batch: 2, sl: 5, n_qh: 6, n_kh: 2, hd: 80},
         {batch: 4, sl: 2048, n_qh: 32, n_kh: 8, hd: 128}]
implementations:
  liger:
    backend: triton
    module: liger_kernel.ops.rope
    entry: _triton_rope
    targets: sm_90
    specialize: [n_qh, n_kh, hd]
    grid: batch * sl
    call: {q_ptr: q, q_row_stride: n_qh * hd, k_ptr: k, k_row_stride: n_kh * hd, cos_row_stride: hd,
           sin_row_stride: hd, cos_bs: 1, pad_n_qh: next_pow2(n_qh), pad_n_kh: next_pow2(n_kh),
           rd: hd, pad_rd: next_pow2(hd), pad_hd: 0, bs: 0, BLOCK_SIZE: 0}  # the last 3 are unused
