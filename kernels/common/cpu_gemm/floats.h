/* How floats are multiplied, and how a block of b is laid out in panels. */
#pragma once
#include "product.h"

enum { GROUP = 1, ROWS_HAVE_A_START = 0 };

INLINE vector multiply_add(vector sum, vector a, vector b) { return sum + a * b; }

#include "tiles.h"

/* The last panel is only as wide as it has to be, in whole vectors. */
static void pack_b(const struct product *product, struct range columns, struct range depths,
                   scalar *restrict panels) {
    int64_t stride = product->b_stride;
    for (int64_t j = columns.start; j < end_of(columns); j += NR) {
        int64_t width = least(NR, end_of(columns) - j), padded = round_up(width, LANES);
        if (product->b_transposed) {
            const scalar *from = product->b + j * stride + depths.start;
            copy_transposed(panels, padded, from, stride, width, depths.count);
        } else {
            const scalar *from = product->b + depths.start * stride + j;
            for (int64_t p = 0; p < depths.count; p++, from += stride)
                for (int64_t x = 0; x < width; x += LANES)
                    store(panels + p * padded + x, load_some(from + x, least(LANES, width - x)));
        }
        panels += panel_size(depths.count);
    }
}
