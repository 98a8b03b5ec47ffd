/* Where the microkernel finds the rows of a. Those of a transposed matrix, and those of bytes,
 * are first staged in the form that it reads. */
#pragma once
#include "cpu_gemm/blocks.h"

/* The memory to prefetch for `count` rows of a from `row` on. */
static struct prefetcher region_of_a(const struct left *a, int64_t row, int64_t count,
                                    struct range depths) {
    int64_t p = depths.start * GROUP, depth = depths.count * GROUP, size = sizeof(element);
    if (a->is_transposed)
        return region(a->data + p * a->stride + row, depth, count * size, a->stride * size);
    return region(a->data + row * a->stride + p, count, depth * size, a->stride * size);
}

#ifndef STAGES_ALL_ROWS
static void stage_rows(const struct product *product, struct range rows, struct range depths,
                       scalar *staged, int64_t staged_stride) {
    const scalar *from = product->a.data + depths.start * product->a.stride + rows.start;
    copy_transposed(staged, staged_stride, from, product->a.stride, depths.count, rows.count);
}
#define STAGES_ALL_ROWS 0
#endif

static int find_rows(const struct product *product, const struct block *block, struct range rows,
                     struct scratch *scratch, struct prefetcher *ahead) {
    const struct left *a = &product->a;
    struct range depths = block->depths, *staged = &scratch->staged_rows;
    const scalar *first;
    int64_t stride, end = end_of(block->rows);
    if (STAGES_ALL_ROWS || a->is_transposed) {
        stride = round_up(depths.count, 2 * LINE) + LINE;
        if (rows.start < staged->start || end_of(rows) > end_of(*staged)) {
            int64_t count = a->is_transposed || block->rows.count <= STAGED_ROWS ? STAGED_ROWS : MR;
            *staged = (struct range){rows.start, min64(count, end - rows.start)};
            stage_rows(product, *staged, depths, scratch->staged + LINE, stride);
            if (end_of(*staged) < end)
                *ahead = region_of_a(a, end_of(*staged), count, depths);
        }
        first = scratch->staged + LINE + (rows.start - staged->start) * stride;
    } else {
        stride = a->stride;
        first = (const scalar *)a->data + rows.start * stride + depths.start;
        if (end_of(rows) < end)
            *ahead = region_of_a(a, end_of(rows), MR, depths);
    }
    scratch->segments[0].depth = depths.count;
    for (int i = 0; i < rows.count; i++)
        scratch->segments[0].rows[i] = first + i * stride;
    return 1;
}
