"""Generates convolutions as implicit GEMMs, in assembly for AMD's GPUs.

`program.generate` turns a `tiling.Tiling` into kernels. Nothing here knows of configs or builds.

- tunables, v4r1, nchwc, tiling, sequencer: MISA's keys, and how they divide a block among waves
- gpus, mfma, fma: what each target has, and the instruction that multiplies
- directions: forward, backward data and backward weights, each as a GEMM over `views` of `tensors`
- workgroup, thread_layouts, global_loads, staging, main_loop, epilogue: the parts of a kernel
- products, mfma_products, fma_products: the main loop's multiplications, and the layout of the sums
- rounding: converts sums to the stored type
- code, arithmetic: emit instructions on named registers, and divide by magic numbers
- listing, waits: allocate the registers, and insert each s_waitcnt and s_nop
- split_k, program: the kernels that zero and cast split sums; a variant's launches and guards
- problems, reference: the convolutions that verification runs, and their expected results
"""
