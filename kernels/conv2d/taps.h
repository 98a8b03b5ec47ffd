/* Which of a filter's taps lie inside the image, and not in its padding. */
#pragma once
#include "cpu_gemm/product.h"

/* Where the first tap of an output lies in the input. */
INLINE int64_t origin(const struct axis *axis, int64_t output) {
    return output * axis->stride - axis->padding;
}

INLINE int is_inside(const struct axis *axis, int64_t origin) {
    return origin >= 0 && origin + (axis->taps - 1) * axis->dilation < axis->input;
}

INLINE struct range taps_inside(const struct axis *axis, int64_t origin) {
    if (is_inside(axis, origin))
        return (struct range){0, axis->taps};
    int64_t first = divide_up(max64(-origin, 0), axis->dilation);
    int64_t end = min64(divide_up(max64(axis->input - origin, 0), axis->dilation), axis->taps);
    return (struct range){first, max64(end - first, 0)};
}
