/* Masked moves of 32-bit words. The builtins are those behind the intrinsics, since including
 * <immintrin.h> would take longer than compiling the kernel. */
#pragma once

typedef int words __attribute__((vector_size(VECTOR_BYTES)));

#if VECTOR_BYTES == 64
static inline words load_words(const void *from, int count) {
    return __builtin_ia32_loaddqusi512_mask((const int *)from, (words){0}, (1u << count) - 1);
}

static inline void store_words(void *to, words value, int count) {
    __builtin_ia32_storedqusi512_mask((int *)to, value, (1u << count) - 1);
}
#else
static inline words first_words(int count) { return (words){0, 1, 2, 3, 4, 5, 6, 7} < count; }

static inline words load_words(const void *from, int count) {
    return __builtin_ia32_maskloadd256((const words *)from, first_words(count));
}

static inline void store_words(void *to, words value, int count) {
    __builtin_ia32_maskstored256((words *)to, first_words(count), value);
}
#endif
