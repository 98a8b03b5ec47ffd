/* How a product is cut into blocks. The sizes follow the shape and this CPU's L2. */
#pragma once
#include <unistd.h>

#include "scratch.h"

enum {
    SIXTEENTHS_OF_L2 = 6, /* for a block of b; the next one, a and c pass through there too */
    MAX_ROWS = 2016,      /* of a chunk, so that what is read again of a and c is still cached */
    MAX_COLUMNS = 4096,
    /* With few rows, the time goes into reading b. Its blocks are then small, so that little has
     * to be fetched ahead, and shallow, since memory is fastest along the rows. */
    FEW_ROWS = 96,
    FEW_ROWS_CHUNK = 65536, /* scalars of c */
    BYTES_FOR_A_ROW = 1024, /* of a block */
    L1_BYTES = 32768,
    HURRIED_ROWS = 48,
    DEEP_TILE = 96, /* takes long enough to fetch its part of c a little at a time */
};

struct plan {
    int64_t width, depth; /* of a block */
    int fetches_a, fetches_b, fetches_c, is_hurried;
};

/* In scalars. */
static int64_t l2_capacity(void) {
    static _Thread_local int64_t capacity;
    if (!capacity) {
        int64_t bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
        bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
        capacity = (bytes < 128 << 10 ? 512 << 10 : least(bytes, MAX_L2_BYTES)) / sizeof(scalar);
    }
    return capacity;
}

/* Whether both operands fit into L2. They are then likely to be there, and fetching only costs. */
static int is_near(const struct block *block) {
    int64_t scalars = (block->rows.count + block->columns.count) * block->depths.count;
    return scalars <= l2_capacity() / 4 * 3;
}

/* Whether b is so narrow that packing would change nothing but its alignment. */
INLINE int is_a_panel(const struct product *product) {
    return GROUP == 1 && !product->b_transposed && product->b_stride <= NR;
}

static struct plan plan_blocks(const struct product *product, const struct block *chunk) {
    int64_t m = chunk->rows.count, n = chunk->columns.count, k = chunk->depths.count;
    int64_t capacity = l2_capacity() * SIXTEENTHS_OF_L2 / 16, deepest = MAX_DEPTH, narrowest = NC;
    int is_far = !is_near(chunk);
    if (m <= FEW_ROWS) {
        int64_t bytes = 4 * L1_BYTES;
        if (m <= HURRIED_ROWS && is_a_panel(product))
            bytes = L1_BYTES / 4 * 3;
        else if (m < HURRIED_ROWS && is_far)
            bytes = most(m * BYTES_FOR_A_ROW, L1_BYTES);
        capacity = least(capacity, bytes / sizeof(scalar)), narrowest = NR;
        if (!product->b_transposed && n > 256)
            deepest = least(deepest, (is_far ? most(m * 3, 16) : m * 32) * UNROLL / 8);
    }
    deepest = least(deepest, capacity / least(round_up(n, NR), narrowest));
    int64_t depth = even_size(k, deepest, deepest >= 2 * LANES ? LANES : UNROLL);
    return (struct plan){
        .width = even_size(n, most(capacity / most(depth, UNROLL), NR), NR),
        .depth = depth,
        .fetches_a = is_far && (m > FEW_ROWS || 4 * m > n),
        .fetches_b = is_far,
        .fetches_c = m > FEW_ROWS && depth >= DEEP_TILE,
        .is_hurried = m <= HURRIED_ROWS,
    };
}
