/* A batch of products, and the rearrangements that turn it into fewer or better shaped ones. */
#pragma once
#include "cpu_gemm/partition.h"
#include "leading_axes.h"

struct batch {
    struct job job; /* comes first, so that product_of can get from it to the batch */
    struct leading sizes, a_strides, b_strides, c_strides;
};

INLINE struct product product_at(const struct batch *batch, struct leading position) {
    struct product product = batch->job.first;
    product.a.data += offset_of(position, &batch->a_strides);
    product.b += offset_of(position, &batch->b_strides);
    product.c += offset_of(position, &batch->c_strides);
    return product;
}

INLINE struct product product_of(const struct job *job, int64_t index) {
    const struct batch *batch = (const struct batch *)job;
    if (__builtin_expect(index < batch->sizes.inner, 1)) /* saves six multiplications */
        return product_at(batch, (struct leading){index, 0, 0});
    return product_at(batch, position_of(index, &batch->sizes));
}

/* Whether each column of b is contiguous. */
INLINE int b_runs_along_k(const struct product *product) {
    return product->b_transposed || (product->n == 1 && product->b_stride == 1);
}

INLINE void swap(int64_t *x, int64_t *y) {
    int64_t old_x = *x;
    *x = *y, *y = old_x;
}

/* Takes an axis of the batch along which b does not change, and makes the products taller with it,
 * so that b is read and packed less often. If the rows are evenly spaced across the axis, the
 * matrices are stacked. Otherwise, if the axis is longer than m, the two change places. */
static void make_taller(struct product *product, int64_t *size, int64_t *a_stride,
                        int64_t *c_stride) {
    int64_t m = product->m, a_down = product->a.is_transposed ? 1 : product->a.stride;
    if (*a_stride == m * a_down && *c_stride == m * product->c_stride) {
        product->m *= *size, *size = 1;
    } else if (*size > m && !product->a.is_transposed) {
        swap(&product->m, size);
        swap(&product->a.stride, a_stride);
        swap(&product->c_stride, c_stride);
    }
}

INLINE void stack_rows(struct batch *batch) {
    struct product *first = &batch->job.first;
    struct leading *sizes = &batch->sizes, *a = &batch->a_strides, *c = &batch->c_strides;
    if (sizes->inner > 1 && batch->b_strides.inner == 0)
        make_taller(first, &sizes->inner, &a->inner, &c->inner);
    if (sizes->middle > 1 && batch->b_strides.middle == 0)
        make_taller(first, &sizes->middle, &a->middle, &c->middle);
    if (sizes->outer > 1 && batch->b_strides.outer == 0)
        make_taller(first, &sizes->outer, &a->outer, &c->outer);
    batch->job.count = sizes->inner * sizes->middle * sizes->outer;
}

/* Computes the transposed product instead, where the result is a contiguous vector and that is
 * faster. */
INLINE void exchange_operands(struct batch *batch) {
    struct product *first = &batch->job.first;
    struct left a = first->a, b = {first->b, first->b_stride, !first->b_transposed};
    if (first->bias)
        return;
    if (first->n == 1 && first->c_stride == 1 && (a.is_transposed || GROUP > 1)) {
        /* As the right operand, a is read along its memory, and bytes fill all lanes. */
        first->a = b_runs_along_k(first) ? (struct left){b.data, first->k, 0} : b;
        first->b_stride = a.stride, first->b_transposed = !a.is_transposed;
    } else if (first->m == 1 && first->b_transposed && first->k < 2 * LANES) {
        /* This avoids transposing b for so little work. */
        first->a = b;
        first->b_stride = a.is_transposed ? a.stride : 1, first->b_transposed = 0;
    } else {
        return;
    }
    first->b = a.data;
    swap(&first->m, &first->n);
    first->c_stride = first->n;
    struct leading a_strides = batch->a_strides;
    batch->a_strides = batch->b_strides, batch->b_strides = a_strides;
}
