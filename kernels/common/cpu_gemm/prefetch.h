/* Software prefetching into L2, a few lines at a time, so that memory latency overlaps with
 * arithmetic. A burst of prefetches would stall the core. */
#pragma once
#include "../vector.h"

/* Prefetches the line that is `ahead` scalars past `at`. It may lie outside any tensor. */
INLINE void prefetch(const scalar *at, int64_t ahead) {
    __builtin_prefetch((const void *)((uintptr_t)at + ahead * sizeof(scalar)));
}

/* The remaining rows of a region, in bytes. They are only prefetched, so they may lie outside
 * any tensor. */
struct prefetcher {
    uintptr_t next, row_end;
    int64_t width, stride, rows;
};

INLINE struct prefetcher region(const void *start, int64_t rows, int64_t width, int64_t stride) {
    if (width == stride)
        width *= rows, rows = 1;
    uintptr_t at = (uintptr_t)start;
    return (struct prefetcher){at / 64 * 64, at + width, width, stride, rows};
}

/* Prefetches two cache lines, or four at the double rate. Returns whether the region is
 * finished. */
INLINE int prefetch_step(struct prefetcher *ahead, int doubles_rate) {
    if (ahead->rows <= 0)
        return 0;
    const char *next = (const char *)ahead->next;
    __builtin_prefetch(next, 0, 2), __builtin_prefetch(next + 64, 0, 2);
    if (doubles_rate)
        __builtin_prefetch(next + 128, 0, 2), __builtin_prefetch(next + 192, 0, 2);
    ahead->next += doubles_rate ? 256 : 128;
    if (ahead->next < ahead->row_end)
        return 0;
    ahead->row_end += ahead->stride;
    ahead->next = (ahead->row_end - ahead->width) / 64 * 64;
    return --ahead->rows == 0;
}
