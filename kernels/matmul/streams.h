/* A few rows times a wide matrix. Reading b takes most of the time, so it is read in a few long,
 * aligned streams, which the hardware's prefetchers follow best. */
#pragma once
#include "cpu_gemm/blocks.h"

enum {
    /* Each row has a factor in a register for each stream. */
    FACTORS = VECTOR_BYTES == 64 ? 24 : 12,
    FEWEST_STREAMS = 4,
    MOST_STREAMS = 8,
    STREAM_HEIGHT = FACTORS / FEWEST_STREAMS,
    SUMS_BYTES = 40960,
};

struct streams {
    const scalar *a, *b;
    int64_t a_stride, b_stride, depth, width;
    int lead; /* the columns before the first aligned address */
    scalar *sums;
    int64_t sums_stride;
};

INLINE void add_columns(scalar *sums, int64_t sums_stride, vector factors[][MOST_STREAMS],
                        const scalar *b, int64_t b_gap, int lanes, int height, int count) {
    vector totals[STREAM_HEIGHT];
    UNROLLED for (int i = 0; i < height; i++) totals[i] = load_some(sums + i * sums_stride, lanes);
    UNROLLED for (int p = 0; p < count; p++) {
        vector row = lanes == LANES ? load(b + p * b_gap) : load_first(b + p * b_gap, lanes);
        UNROLLED for (int i = 0; i < height; i++) totals[i] += factors[i][p] * row;
    }
    UNROLLED for (int i = 0; i < height; i++) store_some(sums + i * sums_stride, totals[i], lanes);
}

/* Adds multiples of `count` rows of b, which are `gap` apart, to `height` rows of the sums. */
INLINE void add_rows(const struct streams *streams, int64_t first, int64_t gap, int height,
                     int count) {
    vector factors[STREAM_HEIGHT][MOST_STREAMS];
    UNROLLED for (int i = 0; i < height; i++)
        UNROLLED for (int p = 0; p < count; p++)
            factors[i][p] = splat(streams->a[i * streams->a_stride + first + p * gap]);
    const scalar *b = streams->b + first * streams->b_stride;
    int64_t b_gap = gap * streams->b_stride, stride = streams->sums_stride, j = streams->lead;
    int64_t width = streams->width;
    scalar *sums = streams->sums;
    if (j)
        add_columns(sums, stride, factors, b, b_gap, j, height, count);
    _Pragma("GCC unroll 1") for (; j + LANES <= width; j += LANES)
        add_columns(sums + j, stride, factors, b + j, b_gap, LANES, height, count);
    if (j < width)
        add_columns(sums + j, stride, factors, b + j, b_gap, width - j, height, count);
}

/* Each stream has its own part of b, and runs on from one row into the next. */
INLINE void add_all_rows(const struct streams *streams, int height) {
    int count = height * MOST_STREAMS <= FACTORS ? MOST_STREAMS : FEWEST_STREAMS;
    int64_t gap = streams->depth / count;
    for (int64_t p = 0; p < gap; p++)
        add_rows(streams, p, gap, height, count);
    for (int64_t p = gap * count; p < streams->depth; p++)
        add_rows(streams, p, 0, height, 1);
}

static int suits_streams(const struct product *product, const struct block *block) {
    int64_t m = block->rows.count, n = block->columns.count;
    if (product->a.is_transposed || product->b_transposed || block->depths.count < 16)
        return 0;
    return n > (m + 3) * 2 * LANES && m <= (is_near(block) ? STREAM_HEIGHT * 2 / 3 : STREAM_HEIGHT);
}

static void multiply_by_streams(const struct product *product, struct block whole) {
    struct range rows = whole.rows, depths = whole.depths;
    int64_t width = even_size(whole.columns.count, SUMS_BYTES / sizeof(scalar) / rows.count, LINE);
    struct streams streams = {.a_stride = product->a.stride, .b_stride = product->b_stride};
    streams.a = product->a.data + rows.start * streams.a_stride + depths.start;
    streams.depth = depths.count, streams.sums_stride = round_up(width, 2 * LINE) + LINE;
    FOR_EACH_PART(columns, whole.columns, width) {
        streams.width = columns.count;
        streams.b = product->b + depths.start * streams.b_stride + columns.start;
        /* The sums are placed to have the same alignment as the first row of b. */
        int offset = (uintptr_t)streams.b % VECTOR_BYTES / sizeof(scalar);
        streams.lead = min64((LANES - offset) % LANES, columns.count);
        streams.sums = own_scratch()->panels + offset;
        size_t bytes = columns.count * sizeof(scalar);
        for (int64_t i = 0; i < rows.count; i++) {
            scalar *row = streams.sums + i * streams.sums_stride;
            if (product->bias)
                memcpy(row, product->bias + columns.start, bytes);
            else
                memset(row, 0, bytes);
        }
        UNROLLED for (int height = 1; height <= STREAM_HEIGHT; height++)
            if (height == rows.count)
                add_all_rows(&streams, height);
        for (int64_t i = 0; i < rows.count; i++) {
            scalar *row = product->c + (rows.start + i) * product->c_stride + columns.start;
            memcpy(row, streams.sums + i * streams.sums_stride, bytes);
        }
        activate_block(product, rows, columns);
    }
}
