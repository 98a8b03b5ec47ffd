/* The widest vector of the target, for the type `scalar`, which the including file defines.
 * Arithmetic is the compiler's own. Only what it cannot express is spelled for each target. */
#pragma once
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#if VECTOR_BYTES > 16
#include "x86.h"
#endif

#define INLINE static inline __attribute__((always_inline))

typedef scalar vector __attribute__((vector_size(VECTOR_BYTES)));
/* What a comparison of two vectors gives: all bits of a lane, or none. */
typedef __typeof__((vector){0} < (vector){0}) lane_mask;

enum { LANES = VECTOR_BYTES / sizeof(scalar), LINE = 64 / sizeof(scalar) };

INLINE int64_t min64(int64_t x, int64_t y) { return x < y ? x : y; }
INLINE int64_t max64(int64_t x, int64_t y) { return x > y ? x : y; }
INLINE int64_t divide_up(int64_t x, int64_t y) { return (x + y - 1) / y; }
INLINE int64_t round_up(int64_t x, int64_t y) { return divide_up(x, y) * y; }

INLINE vector splat(scalar value) { return value - (vector){0}; }

INLINE vector choose(lane_mask condition, vector yes, vector no) {
    return (vector)((condition & (lane_mask)yes) | (~condition & (lane_mask)no));
}

INLINE vector load(const scalar *from) {
    vector value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void store(scalar *to, vector value) { memcpy(to, &value, sizeof value); }

/* These touch only the first `count` lanes, from 0 to LANES. The others load as zero. */
INLINE vector load_first(const scalar *from, int count) {
#if VECTOR_BYTES > 16
    return (vector)load_words(from, count * (sizeof(scalar) / 4));
#else
    vector value = {0};
    for (int lane = 0; lane < LANES; lane++)
        if (lane < count)
            value[lane] = from[lane];
    return value;
#endif
}

INLINE void store_first(scalar *to, vector value, int count) {
#if VECTOR_BYTES > 16
    store_words(to, (words)value, count * (sizeof(scalar) / 4));
#else
    for (int lane = 0; lane < LANES; lane++)
        if (lane < count)
            to[lane] = value[lane];
#endif
}
