/* One row times a matrix. The time goes into reading b, so that is done a few whole rows at a
 * time, which is what the hardware's prefetchers follow best. */
#pragma once
#include "cpu_gemm/blocks.h"

enum {
    STREAMS = 8,
    BYTES_AHEAD = 512,
    NARROWEST = 64,
};

INLINE void add_lanes(scalar *c, const vector factors[STREAMS], const scalar *b, int64_t stride,
                      int rows, int lanes) {
    vector sums[2] = {load_some(c, lanes), {0}};
    UNROLLED for (int p = 0; p < rows; p++)
        sums[p % 2] += factors[p] * load_some(b + p * stride, lanes);
    store_some(c, sums[0] + sums[1], lanes);
}

/* Adds multiples of some rows of b to c, whose first `lead` columns come before an alignment. */
INLINE void add_rows(scalar *c, int64_t width, int lead, const scalar *a, const scalar *b,
                     int64_t gap, int64_t stride, int rows) {
    vector factors[STREAMS];
    UNROLLED for (int p = 0; p < rows; p++) factors[p] = splat(a[p * gap]);
    stride *= gap;
    int64_t j = lead;
    if (lead)
        add_lanes(c, factors, b, stride, rows, lead);
    for (; j + LANES <= width; j += LANES) {
        if (BYTES_AHEAD)
        UNROLLED for (int p = 0; p < rows; p++)
            __builtin_prefetch((const char *)(b + j + p * stride) + BYTES_AHEAD);
        add_lanes(c + j, factors, b + j, stride, rows, LANES);
    }
    if (j < width)
        add_lanes(c + j, factors, b + j, stride, rows, width - j);
}

static int suits_one_row(const struct product *product, const struct block *block) {
    return product->m == 1 && !product->b_transposed && block->columns.count > NARROWEST;
}

static void multiply_one_row(const struct product *product, struct block whole) {
    int64_t stride = product->b_stride, end = end_of(whole.depths);
    int64_t most_columns = even_size(whole.columns.count, 16384 / sizeof(scalar), LINE);
    for (int64_t j = whole.columns.start; j < end_of(whole.columns); j += most_columns) {
        int64_t width = least(most_columns, end_of(whole.columns) - j), p = whole.depths.start;
        const scalar *a = product->a.data, *b = product->b + j;
        /* The sums lie so that they are aligned wherever the first row of b is. */
        int offset = (uintptr_t)(b + p * stride) % VECTOR_BYTES / sizeof(scalar);
        int lead = least((LANES - offset) % LANES, width);
        scalar *sums = own_scratch()->panels + offset;
        if (product->bias)
            memcpy(sums, product->bias + j, width * sizeof(scalar));
        else
            memset(sums, 0, width * sizeof(scalar));
        /* Each stream has its own part of b, and runs on from one row into the next. */
        int64_t gap = whole.depths.count / STREAMS;
        for (; p < whole.depths.start + gap; p++)
            add_rows(sums, width, lead, a + p, b + p * stride, gap, stride, STREAMS);
        for (p += gap * (STREAMS - 1); p < end; p++)
            add_rows(sums, width, lead, a + p, b + p * stride, 0, stride, 1);
        if (product->activation != NONE)
            activate(product->activation, sums, 0, 1, width);
        memcpy(product->c + j, sums, width * sizeof(scalar));
    }
}
