/* Chooses the cache blocking, from the shape and the size of this CPU's L2. */
#pragma once
#include <unistd.h>

#include "scratch.h"

enum {
    SIXTEENTHS_OF_L2 = 6, /* for a block of b; the next one, a and c pass through there too */
    MAX_ROWS = 2016,      /* of a chunk, so that what is read again of a and c is still cached */
    MAX_COLUMNS = 4096,
    /* With few rows, reading b takes most of the time. Its blocks are then small, so that little
     * has to be prefetched, and short along k, since memory is fastest along b's rows. */
    FEW_ROWS = 96,
    FEW_ROWS_CHUNK = 65536, /* scalars of c */
    BLOCK_BYTES_PER_ROW = 1024, /* of a block */
    L1_BYTES = 32768,
    DOUBLE_RATE_ROWS = 48,
    DEEP_TILE = 96, /* from this depth on, a tile has time to prefetch c gradually */
};

struct plan {
    int64_t width, depth; /* of a block */
    int prefetches_a, prefetches_b, prefetches_c, doubles_rate;
};

/* The size of L2, in scalars. */
static int64_t l2_capacity(void) {
    static _Thread_local int64_t capacity;
    if (!capacity) {
        int64_t bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
        bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
        capacity = (bytes < 128 << 10 ? 512 << 10 : min64(bytes, MAX_L2_BYTES)) / sizeof(scalar);
    }
    return capacity;
}

/* Whether both operands fit into L2. They are then likely to be there already, and prefetching
 * would only cost time. */
static int is_near(const struct block *block) {
    int64_t scalars = (block->rows.count + block->columns.count) * block->depths.count;
    return scalars <= l2_capacity() / 4 * 3;
}

/* Whether b is so narrow that packing would change nothing but its alignment. */
INLINE int b_is_one_panel(const struct product *product) {
    return GROUP == 1 && !product->b_transposed && product->b_stride <= NR;
}

static struct plan plan_blocks(const struct product *product, const struct block *chunk) {
    int64_t m = chunk->rows.count, n = chunk->columns.count, k = chunk->depths.count;
    int64_t capacity = l2_capacity() * SIXTEENTHS_OF_L2 / 16, deepest = MAX_DEPTH, narrowest = NC;
    int exceeds_l2 = !is_near(chunk);
    if (m <= FEW_ROWS) {
        int64_t bytes = 4 * L1_BYTES;
        if (m <= DOUBLE_RATE_ROWS && b_is_one_panel(product))
            bytes = L1_BYTES / 4 * 3;
        else if (m < DOUBLE_RATE_ROWS && exceeds_l2)
            bytes = max64(m * BLOCK_BYTES_PER_ROW, L1_BYTES);
        capacity = min64(capacity, bytes / sizeof(scalar)), narrowest = NR;
        if (!product->b_transposed && n > 256)
            deepest = min64(deepest, (exceeds_l2 ? max64(m * 3, 16) : m * 32) * UNROLL / 8);
    }
    deepest = min64(deepest, capacity / min64(round_up(n, NR), narrowest));
    int64_t depth = even_size(k, deepest, deepest >= 2 * LANES ? LANES : UNROLL);
    return (struct plan){
        .width = even_size(n, max64(capacity / max64(depth, UNROLL), NR), NR),
        .depth = depth,
        .prefetches_a = exceeds_l2 && (m > FEW_ROWS || 4 * m > n),
        .prefetches_b = exceeds_l2,
        .prefetches_c = m > FEW_ROWS && depth >= DEEP_TILE,
        .doubles_rate = m <= DOUBLE_RATE_ROWS,
    };
}
