/* int8 in words of 32 bits, each with as many elements as one instruction multiplies and adds.
 * Assembly keeps gcc from copying each sum to another register and back. */
#pragma once
#include "cpu_gemm/product.h"
#include "cpu_gemm/shuffles.h"

#if (defined(__AVX512VNNI__) && VECTOR_BYTES == 64) || (defined(__AVXVNNI__) && VECTOR_BYTES == 32)
/* VNNI takes one operand unsigned. So b gets 128 added, and each row of a is preceded by the
 * value that its sums start from: -128 times its own sum. */
enum { GROUP = 4, ROWS_HAVE_INITIAL_SUM = 1, B_OFFSET = (int32_t)0x80808080 };
typedef int8_t part;

INLINE vector multiply_add(vector sum, vector a, vector b) {
#if VECTOR_BYTES == 64
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(b), "v"(a));
#else
    __asm__ volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(b), "x"(a));
#endif
    return sum;
}
#elif defined(__SSE2__)
enum { GROUP = 2, ROWS_HAVE_INITIAL_SUM = 0, B_OFFSET = 0 };
typedef int16_t part;

INLINE vector multiply_add(vector sum, vector a, vector b) {
#ifdef __AVX__
    vector pairs;
    __asm__ volatile("vpmaddwd %2, %3, %1\n\tvpaddd %1, %0, %0"
                     : "+v"(sum), "=&v"(pairs) : "v"(a), "v"(b));
    return sum;
#else
    return sum + (vector)__builtin_ia32_pmaddwd128((part __attribute__((vector_size(16))))a,
                                                   (part __attribute__((vector_size(16))))b);
#endif
}
#else
enum { GROUP = 1, ROWS_HAVE_INITIAL_SUM = 0, B_OFFSET = 0 };
typedef int32_t part;

INLINE vector multiply_add(vector sum, vector a, vector b) { return sum + a * b; }
#endif

typedef int8_t bytes __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t pairs __attribute__((vector_size(VECTOR_BYTES)));
typedef part parts __attribute__((vector_size(VECTOR_BYTES)));

/* Reads `count` bytes, and fills up with zeros. */
INLINE bytes load_bytes(const int8_t *from, int64_t count) {
    bytes value = {0};
    if (count >= VECTOR_BYTES)
        memcpy(&value, from, VECTOR_BYTES);
    else if (count > 0)
#if VECTOR_BYTES == 64
        __asm__("vmovdqu8 %1, %0%{%2%}%{z%}"
                : "=v"(value)
                : "m"(*(const int8_t(*)[VECTOR_BYTES])from), "Yk"((1ull << count) - 1));
#else
        memcpy(&value, from, count);
#endif
    return value;
}

/* Packs `count` consecutive elements along k into one vector of words. */
INLINE vector words_along(const int8_t *from, int64_t count) {
    if (GROUP == 4)
        return (vector)load_bytes(from, count);
    int8_t __attribute__((vector_size(LANES * GROUP))) elements = {0};
    if (count >= LANES * GROUP)
        memcpy(&elements, from, sizeof elements);
    else
        memcpy(&elements, from, count);
    return (vector)__builtin_convertvector(elements, parts);
}

#if VECTOR_BYTES == 64
#define EACH_PAIR(f) LIST_16(f, 0), LIST_16(f, 16)
#define EACH_BYTE(f) EACH_PAIR(f), LIST_16(f, 32), LIST_16(f, 48)
#elif VECTOR_BYTES == 32
#define EACH_PAIR(f) LIST_16(f, 0)
#define EACH_BYTE(f) EACH_PAIR(f), LIST_16(f, 16)
#else
#define EACH_PAIR(f) LIST_8(f, 0)
#define EACH_BYTE(f) LIST_16(f, 0)
#endif

#define ZIP_BYTES(i) ((i) / 16 * 16 + (i) % 16 / 2 + (i) % 2 * VECTOR_BYTES)
#define ZIP_PAIRS(i) ((i) / 8 * 8 + (i) % 8 / 2 + (i) % 2 * VECTOR_BYTES / 2)
#define ZIP_UPPER_BYTES(i) (ZIP_BYTES(i) + 8)
#define ZIP_UPPER_PAIRS(i) (ZIP_PAIRS(i) + 4)
#define DEAL(i) ((i) % 4 * PIECES + (i) / 4)

/* Interleaves up to GROUP rows of an untransposed b into words, for four vectors of columns. */
INLINE void words_across(vector words[4], const int8_t *from, int64_t stride, int64_t rows,
                         int64_t columns) {
    bytes planes[4]; /* of each word's four bytes */
    UNROLLED for (int i = 0; i < 4; i++) {
        if (i % sizeof(part)) {
            planes[i] = (bytes)(planes[i - 1] < 0);
        } else {
            int row = i / sizeof(part);
            /* Zips stay within 16-byte lanes, so the columns are first permuted across those. */
            vector fours = (vector)load_bytes(from + row * stride, row < rows ? columns : 0);
            planes[i] = (bytes)SHUFFLE(fours, fours, EACH_LANE(DEAL));
        }
    }
    pairs low[2], high[2];
    low[0] = (pairs)SHUFFLE_AS(bytes, planes[0], planes[1], EACH_BYTE(ZIP_BYTES));
    low[1] = (pairs)SHUFFLE_AS(bytes, planes[0], planes[1], EACH_BYTE(ZIP_UPPER_BYTES));
    high[0] = (pairs)SHUFFLE_AS(bytes, planes[2], planes[3], EACH_BYTE(ZIP_BYTES));
    high[1] = (pairs)SHUFFLE_AS(bytes, planes[2], planes[3], EACH_BYTE(ZIP_UPPER_BYTES));
    UNROLLED for (int i = 0; i < 2; i++) {
        words[2 * i] = (vector)SHUFFLE_AS(pairs, low[i], high[i], EACH_PAIR(ZIP_PAIRS));
        words[2 * i + 1] = (vector)SHUFFLE_AS(pairs, low[i], high[i], EACH_PAIR(ZIP_UPPER_PAIRS));
    }
}
