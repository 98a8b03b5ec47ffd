/* One thread's work. A block of b is packed to stay in L2, and all rows of a sweep across it.
 * The rows are read where they lie, if they can be. */
#pragma once
#include "activation.h"
#include "scratch.h"

/* The kernel defines this. It fills scratch->segments for some rows of a and the block's depths,
 * returns their number, and may say what to fetch for the rows that follow. */
static int find_rows(const struct product *product, const struct block *block, struct range rows,
                     struct scratch *scratch, struct lookahead *ahead);

enum {
    MAX_ROWS = 2016,
    MAX_COLUMNS = 4096,
    SMALL_BYTES = 16384,        /* a block of b that spans no more stays in L1 as it is */
    /* With few rows, the time goes into reading b. Its blocks are then small and shallow, since
     * memory is fastest along the rows, and only a short way ahead can be fetched. */
    FEW_ROWS = 96,
    FEW_ROWS_BLOCK = 32768,     /* scalars of b */
    FEW_ROWS_CHUNK = 65536,     /* scalars of c */
    LEAST_DEPTH = 8,
    DEPTH_FOR_4_ROWS = 5,
    SWEEPS_THAT_FETCH_B = 8,    /* the last ones of a block fetch the next */
};

static struct lookahead region_of_b(const struct product *product, const struct block *block) {
    int64_t stride = product->b_stride, size = sizeof(element);
    int64_t p = block->depths.start * GROUP, depth = block->depths.count * GROUP;
    int64_t j = block->columns.start, width = block->columns.count;
    if (product->b_transposed)
        return region(product->b + j * stride + p, width, depth * size, stride * size);
    return region(product->b + p * stride + j, depth, width * size, stride * size);
}

static void aim(struct sweep *sweep, const struct product *product, int64_t row, int64_t column,
                int is_first) {
    sweep->c = product->c + row * product->c_stride + column;
    sweep->addend = !is_first ? sweep->c : product->bias ? product->bias + column : NULL;
    sweep->addend_stride = is_first ? 0 : product->c_stride;
}

static void multiply_block(const struct product *product, const struct block *block,
                           const struct block *next, int is_first, int is_last,
                           struct scratch *scratch) {
    struct range rows = block->rows, columns = block->columns, depths = block->depths;
    int64_t whole = columns.count / NR, rest = columns.count % NR, stride = product->b_stride;
    int vectors = divide_up(rest, LANES);
    scalar *panels = scratch->panels, *edge = panels + whole * panel_size(depths.count);

    /* Packing pays only for more than two sweeps, of which the first then has its full height. */
    int is_readable = GROUP == 1 && !product->b_transposed;
    int is_small = depths.count * stride * sizeof(scalar) <= SMALL_BYTES;
    int packs = !is_readable || !(rows.count <= 2 * MR || is_small);
    int packs_edge = packs || rest % LANES;
    const scalar *source = is_readable ? (const scalar *)product->b : NULL;
    if (is_readable)
        source += depths.start * stride + columns.start;
    else
        pack_b(product, columns, depths, panels);
    if (is_readable && packs_edge && rest)
        pack_b(product, (struct range){end_of(columns) - rest, rest}, depths, edge);

    struct sweep sweep = {.segments = scratch->segments, .c_stride = product->c_stride};
    sweep.packed = panels;
    for (int64_t i = rows.start, height; i < end_of(rows); i += height) {
        /* The last two tiles share what is left, since a flat tile waits for its loads. */
        int64_t left = end_of(rows) - i;
        height = left <= MR ? left : left < 2 * MR ? (left + 1) / 2 : MR;
        struct lookahead *of_a = &sweep.of_a;
        sweep.segments_end = sweep.segments;
        sweep.segments_end += find_rows(product, block, (struct range){i, height}, scratch, of_a);
        if (rows.count <= FEW_ROWS)
            of_a->rows = 0; /* few rows stay in L2, and b is what takes time to arrive */
        if (next && left <= SWEEPS_THAT_FETCH_B * MR)
            sweep.of_b = region_of_b(product, next), next = NULL;
        if (whole) {
            int reads_source = is_readable && (!packs || i == rows.start);
            aim(&sweep, product, i, columns.start, is_first);
            sweep.tiles = whole, sweep.last_lanes = LANES;
            sweep.b = reads_source ? source : panels;
            sweep.b_stride = reads_source ? stride : NR;
            sweep.b_advance = reads_source ? NR : panel_size(depths.count);
            (reads_source && packs ? sweep_and_pack : sweeps[height - 1][NV - 1])(&sweep);
        }
        if (rest) {
            aim(&sweep, product, i, end_of(columns) - rest, is_first);
            sweep.tiles = 1, sweep.last_lanes = rest - (vectors - 1) * LANES;
            sweep.b = packs_edge ? edge : source + whole * NR;
            sweep.b_stride = packs_edge ? vectors * LANES : stride;
            sweeps[height - 1][vectors - 1](&sweep);
        }
        if (is_last && product->activation != NONE) {
            scalar *c = product->c + i * product->c_stride + columns.start;
            activate(product->activation, c, product->c_stride, height, columns.count);
        }
    }
}

/* The columns and the depth of a block. */
static void choose_block(const struct product *product, const struct block *whole, int64_t *width,
                         int64_t *depth) {
    int64_t m = whole->rows.count, n = whole->columns.count, k = whole->depths.count;
    int64_t capacity = block_capacity(), deepest;
    if (m <= FEW_ROWS)
        capacity = least(capacity, FEW_ROWS_BLOCK);
    deepest = least(capacity / least(round_up(n, NR), NC), MAX_DEPTH);
    if (product->b_transposed && m <= FEW_ROWS)
        deepest = least(capacity / NR, MAX_DEPTH);
    if (!product->b_transposed && n > NC)
        deepest = least(deepest, most(LEAST_DEPTH, m * DEPTH_FOR_4_ROWS / 4));
    *depth = even_size(k, deepest, deepest >= 2 * LANES ? LANES : UNROLL);
    *width = even_size(n, most(capacity / most(*depth, 4), NR), NR);
}

static void multiply_chunk(const struct product *product, struct block whole,
                           struct scratch *scratch) {
    int64_t width, depth, n_end = end_of(whole.columns), k_end = end_of(whole.depths);
    choose_block(product, &whole, &width, &depth);
    struct block block = {whole.rows, {whole.columns.start, width}, {whole.depths.start, depth}};
    for (int has_next = 1; has_next;) {
        int64_t j = end_of(block.columns), p = block.depths.start;
        if (j == n_end)
            j = whole.columns.start, p = end_of(block.depths);
        struct block next = {whole.rows, {j, least(width, n_end - j)}, {p, least(depth, k_end - p)}};
        has_next = j > whole.columns.start || p < k_end;
        if (block.columns.start == whole.columns.start)
            scratch->staged_rows.count = 0;
        int is_first = block.depths.start == whole.depths.start;
        int is_last = end_of(block.depths) == k_end;
        multiply_block(product, &block, has_next ? &next : NULL, is_first, is_last, scratch);
        block = next;
    }
}

/* In chunks, so that what is read again, of a and of c, is still in a cache. */
static void multiply_by_tiles(const struct product *product, struct block whole) {
    struct scratch *scratch = own_scratch();
    int64_t height = even_size(whole.rows.count, MAX_ROWS, MR);
    int64_t widest = whole.rows.count <= FEW_ROWS ? FEW_ROWS_CHUNK / whole.rows.count : MAX_COLUMNS;
    int64_t width = even_size(whole.columns.count, widest, NR);
    for (int64_t i = whole.rows.start; i < end_of(whole.rows); i += height)
        for (int64_t j = whole.columns.start; j < end_of(whole.columns); j += width) {
            struct range rows = {i, least(height, end_of(whole.rows) - i)};
            struct range columns = {j, least(width, end_of(whole.columns) - j)};
            multiply_chunk(product, (struct block){rows, columns, whole.depths}, scratch);
        }
}
