/* Fetches what is needed next into L2 a little at a time, so that waiting for memory overlaps
 * with arithmetic. A burst would only wait sooner. */
#pragma once
#include "../vector.h"

/* Asks for the line that is `ahead` scalars past `at`, which need not exist. */
INLINE void fetch(const scalar *at, int64_t ahead) {
    __builtin_prefetch((const void *)((uintptr_t)at + ahead * sizeof(scalar)));
}

/* Rows of bytes. They are only ever prefetched, so they may lie outside any tensor. */
struct lookahead {
    uintptr_t next, row_end;
    int64_t width, stride, rows;
};

INLINE struct lookahead region(const void *start, int64_t rows, int64_t width, int64_t stride) {
    if (width == stride)
        width *= rows, rows = 1;
    uintptr_t at = (uintptr_t)start;
    return (struct lookahead){at / 64 * 64, at + width, width, stride, rows};
}

/* Fetches two lines, or four in a hurry. Says whether that has finished the region. */
INLINE int look_ahead(struct lookahead *ahead, int is_hurried) {
    if (ahead->rows <= 0)
        return 0;
    const char *next = (const char *)ahead->next;
    __builtin_prefetch(next, 0, 2), __builtin_prefetch(next + 64, 0, 2);
    if (is_hurried)
        __builtin_prefetch(next + 128, 0, 2), __builtin_prefetch(next + 192, 0, 2);
    ahead->next += is_hurried ? 256 : 128;
    if (ahead->next < ahead->row_end)
        return 0;
    ahead->row_end += ahead->stride;
    ahead->next = (ahead->row_end - ahead->width) / 64 * 64;
    return --ahead->rows == 0;
}
