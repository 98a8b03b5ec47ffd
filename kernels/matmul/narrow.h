/* Products with too few rows for packing b to pay, or too few columns for transposing a to pay.
 * Tiles are tall and narrow here, so that b can be read in place at any alignment. They need a
 * to be transposed, since a pointer to each row would not fit the registers. */
#pragma once
#include "cpu_gemm/blocks.h"

enum {
    NARROW_HEIGHT = VECTOR_BYTES == 64 ? 14 : 6,
    NARROW_VECTORS = 3,
    TURNED_STRIDE = 16,
    ROWS_AHEAD = 8, /* of b and the transposed a, which no hardware prefetcher follows */
    /* Each row of a block of b is a separate memory stream, and only so many run at full speed. */
    CACHED_DEPTH = 128,
    STREAMED_DEPTH = 32,
};

/* Tiles that lie side by side. */
struct narrow {
    const scalar *a, *b, *addend;
    scalar *c;
    int64_t a_stride, b_stride, addend_stride, c_stride, depth, width;
};

/* `height` and `vectors` are constants. Only a tile of one vector may have fewer `lanes`. */
INLINE void narrow_tile(const struct narrow *tiles, int64_t column, int height, int vectors,
                        int lanes) {
#define FOR_EACH_SUM \
    UNROLLED for (int i = 0; i < height; i++) UNROLLED for (int j = 0; j < vectors; j++)
    vector sums[NARROW_HEIGHT][NARROW_VECTORS];
    FOR_EACH_SUM sums[i][j] = (vector){0};
    const scalar *a = tiles->a, *b = tiles->b + column;
    int64_t a_stride = tiles->a_stride, b_stride = tiles->b_stride;
    int64_t down = ROWS_AHEAD * b_stride, across = down - tiles->depth * b_stride + vectors * LANES;
    for (int64_t left = tiles->depth; left > 0; left--, a += a_stride, b += b_stride) {
        vector row[NARROW_VECTORS];
        int64_t ahead = left > ROWS_AHEAD ? down : across; /* into the next tile */
        UNROLLED for (int j = 0; j < vectors; j++) {
            row[j] = vectors > 1 ? load(b + j * LANES) : load_first(b, lanes);
            if (j * LANES % LINE == 0)
                prefetch(b, ahead + min64(j * LANES + LINE, vectors * LANES) - 1);
        }
        prefetch(a, ROWS_AHEAD * a_stride + height - 1);
        FOR_EACH_SUM sums[i][j] = multiply_add(sums[i][j], splat(a[i]), row[j]);
    }
    if (tiles->addend) {
        const scalar *addend = tiles->addend + column;
        int64_t stride = tiles->addend_stride;
        FOR_EACH_SUM sums[i][j] += load_some(addend + i * stride + j * LANES, lanes);
    }
    scalar *c = tiles->c + column;
    int64_t c_stride = tiles->c_stride;
    FOR_EACH_SUM store_some(c + i * c_stride + j * LANES, sums[i][j], lanes);
#undef FOR_EACH_SUM
}

static void narrow_sweep(const struct narrow *tiles, int count) {
    UNROLLED for (int height = 1; height <= NARROW_HEIGHT; height++)
        if (height == count) {
            int vectors = height <= NARROW_HEIGHT * 2 / 3 ? NARROW_VECTORS : 2;
            int64_t j = 0;
            for (; j + vectors * LANES <= tiles->width; j += vectors * LANES)
                narrow_tile(tiles, j, height, vectors, LANES);
            for (; j < tiles->width; j += LANES)
                narrow_tile(tiles, j, height, 1, min64(LANES, tiles->width - j));
        }
}

/* Whether b is likely to be in L2, or in the L3 that all threads share. */
static int is_b_cached(const struct product *product, const struct block *block) {
    return is_near(block) || product->n * product->k <= 4 * l2_capacity();
}

static int suits_narrow_tiles(const struct product *product, const struct block *block) {
    int64_t m = block->rows.count, n = block->columns.count, k = block->depths.count;
    if (product->b_transposed || k == 0)
        return 0;
    if (product->a.is_transposed)
        return m <= 5 * NARROW_HEIGHT || n <= (m <= 256 ? 8 : 4) * LANES;
    if (n <= 5 * LANES || (m <= MR && is_near(block))) /* transposing a would not pay */
        return 0;
    if (!is_b_cached(product, block)) /* a second sweep would leave memory idle */
        return m <= NARROW_HEIGHT + 2;
    return m <= (n >= 256 && k >= CACHED_DEPTH ? 3 : 2) * NARROW_HEIGHT;
}

static void multiply_narrow_block(const struct product *product, struct block block, int is_first) {
    const struct left *a = &product->a;
    struct range columns = block.columns, depths = block.depths;
    struct narrow tiles = {.b_stride = product->b_stride, .c_stride = product->c_stride};
    tiles.b = product->b + depths.start * tiles.b_stride + columns.start;
    tiles.width = columns.count, tiles.depth = depths.count;
    tiles.a_stride = a->is_transposed ? a->stride : TURNED_STRIDE;
    tiles.addend_stride = is_first ? 0 : tiles.c_stride;
    const scalar *bias = product->bias ? product->bias + columns.start : NULL;
    int64_t height = even_size(block.rows.count, NARROW_HEIGHT, 1);
    FOR_EACH_PART(rows, block.rows, height) {
        if (a->is_transposed) {
            tiles.a = a->data + depths.start * a->stride + rows.start;
        } else {
            scalar *turned = own_scratch()->panels;
            const scalar *from = a->data + rows.start * a->stride + depths.start;
            copy_transposed(turned, TURNED_STRIDE, from, a->stride, rows.count, depths.count);
            tiles.a = turned;
        }
        tiles.c = product->c + rows.start * tiles.c_stride + columns.start;
        tiles.addend = is_first ? bias : tiles.c;
        narrow_sweep(&tiles, rows.count);
    }
}

static void multiply_by_narrow_tiles(const struct product *product, struct block whole) {
    int64_t deepest = is_b_cached(product, &whole) ? CACHED_DEPTH : STREAMED_DEPTH;
    int64_t depth = even_size(whole.depths.count, deepest, LANES);
    /* A block of b, and the part of c that it adds to, stay in L2. */
    int64_t widest = l2_capacity() / 2 / (depth + min64(whole.rows.count, FEW_ROWS));
    int64_t unit = 2 * NARROW_VECTORS * LANES; /* whole tiles of either width */
    int64_t width = even_size(whole.columns.count, max64(widest, unit), unit);
    FOR_EACH_PART(columns, whole.columns, width) {
        FOR_EACH_PART(depths, whole.depths, depth)
            multiply_narrow_block(product, (struct block){whole.rows, columns, depths},
                                  depths.start == whole.depths.start);
        activate_block(product, whole.rows, columns);
    }
}
