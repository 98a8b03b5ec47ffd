/* Applies an activation to rows of the result while they are still in the cache. */
#pragma once
#include "product.h"

#if SCALAR_IS_FLOAT32
#include "../functions.h"
#elif SCALAR_BYTES == 8
#include <math.h>

INLINE vector gelu_of(vector x) {
    for (int lane = 0; lane < LANES; lane++)
        x[lane] *= 0.5 * erfc(-x[lane] * sqrt(0.5));
    return x;
}

INLINE vector gelu_tanh_of(vector x) {
    vector twice_the_angle = 1.5957691216057308 * (x + 0.044715 * x * x * x); /* sqrt(8 / pi) */
    for (int lane = 0; lane < LANES; lane++)
        x[lane] /= 1 + exp(-twice_the_angle[lane]);
    return x;
}
#else /* the config lets no call ask for these of integers */
#define gelu_of(x) (x)
#define gelu_tanh_of(x) (x)
#endif

INLINE vector activated(vector x, enum activation activation) {
    if (activation == RELU)
        return choose(x < 0, (vector){0}, x);
    return activation == GELU ? gelu_of(x) : activation == GELU_TANH ? gelu_tanh_of(x) : x;
}

static void activate_row(enum activation activation, scalar *row, int64_t width) {
    int64_t j = 0;
    for (; j + LANES <= width; j += LANES)
        store(row + j, activated(load(row + j), activation));
    if (j < width)
        store_first(row + j, activated(load_first(row + j, width - j), activation), width - j);
}

INLINE void activate_block(const struct product *product, struct range rows, struct range columns) {
    for (int64_t i = rows.start; product->activation != NONE && i < end_of(rows); i++) {
        scalar *row = product->c + i * product->c_stride + columns.start;
        activate_row(product->activation, row, columns.count);
    }
}
