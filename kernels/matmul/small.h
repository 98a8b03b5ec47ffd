/* Products that are one or two vectors wide, and have few rows or a short k. Planning and
 * packing would take longer than their arithmetic, so the operands are read in place. */
#pragma once
#include "batch.h"

enum {
    SMALL_SUMS = 8,   /* the rows of a tile, and the most that count as few */
    SMALL_DEPTH = 32, /* the longest k that counts as short */
    SMALL_ROWS = 24,  /* for more rows of two vectors, the microkernel pays */
};

/* Up to one vector of columns. */
struct strip {
    const scalar *a, *b, *addend;
    scalar *c;
    int64_t a_down, a_along, b_stride, addend_stride, c_stride, depth;
    int lanes;
};

/* Computes `height` rows, a constant, from `top` on. With few rows, each spreads its terms over
 * several sums, so that one addition does not wait for the last. */
INLINE void small_tile(struct strip strip, int64_t top, int height) {
    int ways = height < 4 ? 4 / height : 1;
    vector sums[SMALL_SUMS];
    UNROLLED for (int i = 0; i < height * ways; i++) sums[i] = (vector){0};
    const scalar *a = strip.a + top * strip.a_down, *b = strip.b;
    for (int64_t left = strip.depth; left > 0; left -= ways)
        UNROLLED for (int way = 0; way < ways; way++, a += strip.a_along, b += strip.b_stride) {
            if (way == left)
                break;
            vector row = load_some(b, strip.lanes);
            UNROLLED for (int i = 0; i < height; i++)
                sums[way * height + i] += a[i * strip.a_down] * row;
        }
    UNROLLED for (int i = height; i < height * ways; i++) sums[i % height] += sums[i];
    if (strip.addend)
        UNROLLED for (int i = 0; i < height; i++)
            sums[i] += load_some(strip.addend + (top + i) * strip.addend_stride, strip.lanes);
    UNROLLED for (int i = 0; i < height; i++)
        store_some(strip.c + (top + i) * strip.c_stride, sums[i], strip.lanes);
}

INLINE void small_strip(struct strip strip, struct range rows) {
    int64_t top = rows.start, end = end_of(rows);
    for (; top + SMALL_SUMS <= end; top += SMALL_SUMS)
        small_tile(strip, top, SMALL_SUMS);
    UNROLLED for (int height = 4; height > 0; height--)
        if (top + height <= end)
            small_tile(strip, top, height), top += height;
}

INLINE int suits_small(const struct product *product, const struct block *block) {
    int64_t m = block->rows.count, n = block->columns.count, k = block->depths.count;
    if (VECTOR_BYTES == 16 || k == 0) /* without masked loads, b is better packed */
        return 0;
    if (k <= SMALL_DEPTH)
        return n <= LANES || (n <= 2 * LANES && m <= SMALL_ROWS);
    return n <= LANES && m <= SMALL_SUMS && !product->b_transposed;
}

/* A short row times a column, as in a batch of dot products. */
INLINE int suits_lone_dot(const struct product *product, const struct block *block) {
    return product->m == 1 && product->n == 1 && product->k == block->depths.count &&
           product->k <= 32 * LANES && !product->a.is_transposed && b_runs_along_k(product);
}

INLINE void multiply_lone_dot(const struct product *product, const struct block *block) {
    vector sums[PIECE] = {{0}};
    for (int64_t p = 0; p < product->k; p += LANES) {
        int lanes = min64(LANES, product->k - p);
        sums[0] += load_some(product->a.data + p, lanes) * load_some(product->b + p, lanes);
    }
    *product->c = add_across(sums)[0] + (product->bias ? *product->bias : 0);
    activate_block(product, block->rows, block->columns);
}

/* Lays out a transposed b as rows of one vector. */
static void turn_small(scalar *to, const scalar *from, int64_t stride, int columns, int64_t depth) {
    if (columns * depth > 2 * LANES)
        copy_transposed(to, LANES, from, stride, columns, depth);
    else
        for (int64_t p = 0; p < depth; p++) {
            vector row = {0};
            for (int j = 0; j < columns; j++)
                row = choose(own_numbers() == j, splat(from[j * stride + p]), row);
            store(to + p * LANES, row);
        }
}

static void multiply_small(const struct product *product, const struct block *whole) {
    const struct left *a = &product->a;
    vector turned[SMALL_DEPTH];
    struct strip strip = {.b_stride = product->b_stride, .c_stride = product->c_stride};
    strip.a_down = a->is_transposed ? 1 : a->stride;
    strip.a_along = a->is_transposed ? a->stride : 1;
    FOR_EACH_PART(columns, whole->columns, LANES)
        FOR_EACH_PART(depths, whole->depths, MAX_DEPTH) { /* longer sums would lose accuracy */
            strip.lanes = columns.count, strip.depth = depths.count;
            strip.a = a->data + depths.start * strip.a_along;
            strip.c = product->c + columns.start;
            int is_first = depths.start == whole->depths.start;
            const scalar *bias = product->bias ? product->bias + columns.start : NULL;
            strip.addend = is_first ? bias : strip.c;
            strip.addend_stride = is_first ? 0 : strip.c_stride;
            if (product->b_transposed) {
                const scalar *b = product->b + columns.start * product->b_stride + depths.start;
                turn_small((scalar *)turned, b, product->b_stride, columns.count, depths.count);
                strip.b = (scalar *)turned, strip.b_stride = LANES;
            } else {
                strip.b = product->b + depths.start * product->b_stride + columns.start;
            }
            small_strip(strip, whole->rows);
        }
    activate_block(product, whole->rows, whole->columns);
}
