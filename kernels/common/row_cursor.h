/* Steps through the rows of x and out together. Each row is contiguous, but they may lie anywhere
 * that three leading axes can describe. */
#pragma once
#include "leading_axes.h"
#include "vector.h"

typedef struct {
    const float *x;
    float *out;
    struct leading sizes, x_strides, out_strides;
} row_layout;

/* The layout, from the entry point's parameters. */
#define ROW_LAYOUT(x, out) {x, out, LEADING_SIZES(x), LEADING_STRIDES(x), LEADING_STRIDES(out)}

typedef struct {
    const float *x;
    float *out;
    struct leading position;
} row_cursor;

INLINE row_cursor cursor_at(const row_layout *layout, struct leading position) {
    return (row_cursor){layout->x + offset_of(position, &layout->x_strides),
                        layout->out + offset_of(position, &layout->out_strides), position};
}

INLINE row_cursor find_row(const row_layout *layout, int64_t row) {
    return cursor_at(layout, position_of(row, &layout->sizes));
}

/* How many rows from the cursor on lie along the inner axis, and so are evenly spaced. */
INLINE int64_t evenly_spaced_rows(const row_layout *layout, const row_cursor *at) {
    return layout->sizes.inner - at->position.inner;
}

/* Moves on by `count` rows, which must be evenly spaced. After the last row, the cursor's pointers
 * are not to be used. */
INLINE void skip_rows(const row_layout *layout, row_cursor *at, int64_t count) {
    struct leading from = at->position;
    if (__builtin_expect(count < evenly_spaced_rows(layout, at), 1)) {
        at->position.inner += count;
        at->x += count * layout->x_strides.inner;
        at->out += count * layout->out_strides.inner;
    } else if (from.middle + 1 < layout->sizes.middle) {
        *at = cursor_at(layout, (struct leading){0, from.middle + 1, from.outer});
    } else if (from.outer + 1 < layout->sizes.outer) {
        *at = cursor_at(layout, (struct leading){0, 0, from.outer + 1});
    }
}
