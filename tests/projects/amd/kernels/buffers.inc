; Turns an address and a count in three SGPRs into a buffer's descriptor.
.macro as_buffer first, element_bytes
    s_mul_i32 s[\first + 2], s[\first + 2], \element_bytes
    s_mov_b32 s[\first + 3], 0x20000
.endm
