/* Loops over a piece of a row of floats. A piece is at least one vector long, so that its last
 * vector can overlap the one before. That needs no masked moves, which many CPUs lack or do
 * slowly. */
#pragma once
#include "functions.h"

typedef struct {
    const float *x;
    float *out; /* may be x */
    int64_t length;
    int64_t next;               /* how far past x the next piece is likely to start */
    const float *weight, *bias; /* may be NULL */
    float shift, scale, offset; /* for a `term` to use */
} piece;

/* Computes the vector that starts at element i. */
typedef vector term(const piece *, int64_t i);

INLINE lane_integers lane_numbers(void) {
    lane_integers numbers = {0};
    for (int lane = 0; lane < LANES; lane++)
        numbers[lane] = lane;
    return numbers;
}

/* Swaps each lane with the one that is `distance` away, a power of two. */
INLINE vector swap_lanes(vector x, int distance) {
#ifdef __clang__
    vector swapped = x;
    for (int lane = 0; lane < LANES; lane++)
        swapped[lane] = x[lane ^ distance];
    return swapped;
#else
    return __builtin_shuffle(x, lane_numbers() ^ distance);
#endif
}

INLINE vector plus(vector x, vector y) { return x + y; }

INLINE float reduce_lanes(vector combine(vector, vector), vector x) {
    if (LANES > 8)
        x = combine(x, swap_lanes(x, 8));
    if (LANES > 4)
        x = combine(x, swap_lanes(x, 4));
    x = combine(x, swap_lanes(x, 2));
    return combine(x, swap_lanes(x, 1))[0];
}

/* Prefetches the line that is `ahead` elements past `at`. It may lie outside any tensor. */
INLINE void prefetch(const float *at, int64_t ahead) {
    __builtin_prefetch((const void *)((uintptr_t)at + ahead * sizeof(float)));
}

/* Stores the term for all of the piece. The loop's stores are aligned, and the two ends come
 * first, since in place the loop overwrites what they read. */
INLINE void store_all(term *f, const piece *p) {
    int64_t end = p->length - LANES;
    vector first = f(p, 0), last = f(p, end);
    for (int64_t i = LANES - (uintptr_t)p->out / sizeof(float) % LANES; i < end; i += LANES)
        store(p->out + i, f(p, i));
    store(p->out, first);
    store(p->out + end, last);
}

typedef struct {
    float values, squares;
} sums;

/* Sums the term and its square, and with `keep` stores the term too. The order of the additions
 * does not depend on addresses, so neither does the result. The compiler drops an unused sum. */
INLINE sums sum_terms(term *f, const piece *p, int keep) {
    int64_t end = p->length - LANES, i = 0;
    vector last = f(p, end);
    vector values = choose(lane_numbers() < (int)(-p->length & (LANES - 1)), splat(0), last);
    vector squares = values * values;
    for (; i + 3 * LANES < end; i += 4 * LANES) {
        vector v[4];
        for (int j = 0; j < 4; j++)
            v[j] = f(p, i + j * LANES);
        for (int j = 0; keep && j < 4; j++)
            store(p->out + i + j * LANES, v[j]);
        values += (v[0] + v[1]) + (v[2] + v[3]);
        squares += v[0] * v[0] + v[1] * v[1] + v[2] * v[2] + v[3] * v[3];
    }
    for (; i < end; i += LANES) {
        vector v = f(p, i);
        if (keep)
            store(p->out + i, v);
        values += v;
        squares += v * v;
    }
    if (keep)
        store(p->out + end, last);
    return (sums){reduce_lanes(plus, values), reduce_lanes(plus, squares)};
}

INLINE vector inverse_root(vector x) {
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = __builtin_sqrtf(x[lane]);
    return 1 / x;
}

/* Many x86 CPUs take a hundred cycles over a subnormal number. This makes the calling thread
 * treat them as zero, and returns the mode that it must restore. */
INLINE unsigned flush_subnormals(void) {
#ifdef __SSE2__
    unsigned mode = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(mode | 0x8040);
    return mode;
#else
    return 0;
#endif
}

INLINE void restore_mode(unsigned mode) {
#ifdef __SSE2__
    __builtin_ia32_ldmxcsr(mode);
#endif
}
