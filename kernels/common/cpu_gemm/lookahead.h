/* Fetches what is needed next into L2 a little at a time, so that waiting for memory overlaps
 * with arithmetic. A burst would only wait sooner. */
#pragma once
#include "../vector.h"

enum { LINES_AT_A_TIME = 4 };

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

INLINE void look_ahead(struct lookahead *ahead) {
    if (ahead->rows <= 0)
        return;
    for (int line = 0; line < LINES_AT_A_TIME; line++)
        __builtin_prefetch((const void *)(ahead->next + 64 * line), 0, 2);
    ahead->next += 64 * LINES_AT_A_TIME;
    if (ahead->next >= ahead->row_end) {
        ahead->row_end += ahead->stride;
        ahead->next = (ahead->row_end - ahead->width) / 64 * 64;
        ahead->rows--;
    }
}
