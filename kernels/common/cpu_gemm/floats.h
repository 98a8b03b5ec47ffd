/* How floats are multiplied, and how a block of b is laid out in panels. */
#pragma once
#include "product.h"

enum { GROUP = 1, ROWS_HAVE_INITIAL_SUM = 0 };

/* Left to itself, gcc reorders a tile's arithmetic until it runs out of registers. */
INLINE vector multiply_add(vector sum, vector a, vector b) {
#if defined(__FMA__) && SCALAR_BYTES == 4
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif defined(__FMA__)
    __asm__ volatile("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
    sum += a * b;
#endif
    return sum;
}

#include "microkernel.h"

/* The last panel is only as wide as it has to be, in whole vectors. */
static void pack_b(const struct product *product, struct range columns, struct range depths,
                   scalar *restrict panels) {
    int64_t stride = product->b_stride, size = panel_size(depths.count);
    if (product->b_transposed) {
        FOR_EACH_PART(own, columns, NR) {
            const scalar *from = product->b + own.start * stride + depths.start;
            copy_transposed(panels, round_up(own.count, LANES), from, stride, own.count,
                            depths.count);
            panels += size;
        }
        return;
    }
    int64_t rest = columns.count % NR, padded = round_up(rest, LANES);
    for (int64_t p = 0; p < depths.count; p++) {
        const scalar *from = product->b + (depths.start + p) * stride + columns.start;
        scalar *panel = panels;
        for (int64_t j = NR; j <= columns.count; j += NR, from += NR, panel += size)
            UNROLLED for (int x = 0; x < NR; x += LANES) store(panel + p * NR + x, load(from + x));
        for (int64_t x = 0; x < rest; x += LANES)
            store(panel + p * padded + x, load_some(from + x, min64(LANES, rest - x)));
    }
}
