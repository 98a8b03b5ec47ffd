"""Writes convolutions as implicit matrix products, in assembly for AMD's CDNA GPUs.

`program.generate` turns a `tiling.Tiling` into a program. Nothing here knows of configs or builds.

- tunables, tiling, mfma, sequencer: the keys, their arithmetic, and the tilings of a block
- forward, backward_data, backward_weights: each as a matrix product over `views` of its `tensors`
- workgroup, shares, fetch, staging, main_loop, epilogue: a kernel, from its start to its stores
- code, arithmetic: instructions on named registers; divisions as multiplications
- registers, waits, listing: number the registers by lifetime, and add each s_waitcnt and s_nop
- flat, program: zeroing and casting; a variant's launches and guards
- problems, reference: what verification runs, and what it should give
"""
