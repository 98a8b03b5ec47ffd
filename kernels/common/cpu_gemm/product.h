/* c = activation(a b + bias), for one matrix of a batch or one group of a convolution.
 *
 * The including file defines `element`, the type of a and b; `scalar`, that of c; the tunables
 * MR, NV and NC; `enum activation`; and `struct left`, which says where a lies. The microkernel
 * takes a and b in words of one scalar's size, each with GROUP elements along the depth. */
#pragma once
#include "../vector.h"

struct product {
    int64_t m, n, k;
    struct left a;
    const element *b;
    int64_t b_stride;
    int b_transposed;
    scalar *c;
    int64_t c_stride;
    const scalar *bias;
    enum activation activation;
};

struct range {
    int64_t start, count;
};

/* Part of a product. `depths` is its range of k, counted in words. */
struct block {
    struct range rows, columns, depths;
};

INLINE int64_t end_of(struct range range) { return range.start + range.count; }

/* The part of `whole` that comes after `part`, of at most `size`. It is empty at the end. */
INLINE struct range next_part(struct range part, int64_t size, struct range whole) {
    return (struct range){end_of(part), min64(size, end_of(whole) - end_of(part))};
}

#define FOR_EACH_PART(part, whole, size) \
    for (struct range part = {(whole).start, 0}; (part = next_part(part, size, whole)).count;)

/* The size of equal parts of at most `limit`. A thin last part would cost a whole pass over
 * memory. */
INLINE int64_t even_size(int64_t count, int64_t limit, int64_t unit) {
    if (count <= limit)
        return count;
    return round_up(divide_up(count, divide_up(count, limit / unit * unit)), unit);
}

/* Masked moves are slow with AVX2 on AMD, and absent from the portable path. */
INLINE vector load_some(const scalar *from, int count) {
    return VECTOR_BYTES < 64 && count == LANES ? load(from) : load_first(from, count);
}

INLINE void store_some(scalar *to, vector value, int count) {
    if (VECTOR_BYTES < 64 && count == LANES)
        store(to, value);
    else
        store_first(to, value, count);
}
