; One wave computes 16 x 16 of a @ b.T.
.amdgcn_target "amdgcn-amd-amdhsa--gfx90a"
.set s_n, 10
.set s_k, 11

.text
.globl gemm_nt
.p2align 8
.type gemm_nt, @function
gemm_nt:
    s_load_dwordx8 s[4:11], s[0:1], 0
    v_and_b32 v1, 15, v0            ; the row of a, and of b
    v_lshrrev_b32 v2, 4, v0
    v_lshlrev_b32 v2, 2, v2         ; the first of four depths, and of four rows of the result
    v_lshl_add_u32 v3, s2, 4, v1
    v_lshl_add_u32 v1, s3, 4, v1
    s_waitcnt lgkmcnt(0)
    v_mad_u32_u24 v3, v3, s[s_k], v2
    v_mad_u32_u24 v4, v1, s[s_k], v2
    v_lshlrev_b32 v3, 1, v3
    v_lshlrev_b32 v4, 1, v4
    .irp i, 0, 1, 2, 3
    v_accvgpr_write_b32 a\i, 0
    .endr
next_step:
    global_load_dwordx2 v[6:7], v3, s[4:5]
    global_load_dwordx2 v[8:9], v4, s[6:7]
    v_add_u32 v3, 32, v3
    v_add_u32 v4, 32, v4
    s_waitcnt vmcnt(0)
    v_mfma_f32_16x16x16f16 a[0:3], v[6:7], v[8:9], a[0:3]
    s_sub_u32 s[s_k], s[s_k], 16
    s_cmp_lg_u32 s[s_k], 0
    s_cbranch_scc1 next_step

    v_lshl_add_u32 v2, s2, 4, v2
    v_mad_u32_u24 v2, v2, s[s_n], v1
    v_lshlrev_b32 v2, 2, v2
    s_nop 4
    .irp i, 0, 1, 2, 3
    global_store_dword v2, a\i, s[8:9]
    v_lshl_add_u32 v2, s[s_n], 2, v2
    .endr
    s_endpgm

.rodata
.p2align 6
.amdhsa_kernel gemm_nt
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_system_sgpr_workgroup_id_y 1
    .amdhsa_next_free_sgpr 12
    .amdhsa_next_free_vgpr 16
    .amdhsa_accum_offset 12
.end_amdhsa_kernel

.amdgpu_metadata
---
amdhsa.version: [ 1, 2 ]
amdhsa.kernels:
  - .name: gemm_nt
    .symbol: gemm_nt.kd
    .sgpr_count: 18
    .vgpr_count: 16
    .agpr_count: 4
    .kernarg_segment_align: 8
    .kernarg_segment_size: 32
    .group_segment_fixed_size: 0
    .private_segment_fixed_size: 0
    .wavefront_size: 64
    .reqd_workgroup_size: [64, 1, 1]
    .max_flat_workgroup_size: 64
    .args:
    - { .name: p_a, .size: 8, .offset: 0, .value_kind: global_buffer, .address_space: global, .is_const: true }
    - { .name: p_b, .size: 8, .offset: 8, .value_kind: global_buffer, .address_space: global, .is_const: true }
    - { .name: p_c, .size: 8, .offset: 16, .value_kind: global_buffer, .address_space: global }
    - { .name: columns, .size: 4, .offset: 24, .value_kind: by_value, .value_type: i32 }
    - { .name: depth, .size: 4, .offset: 28, .value_kind: by_value, .value_type: i32 }
...
.end_amdgpu_metadata
