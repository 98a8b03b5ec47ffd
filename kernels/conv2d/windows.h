/* Implicit im2col: where the microkernel finds the rows of a. It reads each window in the image
 * itself, one contiguous segment after another, and zeros where a tap lies in the padding. Only
 * where those segments are very short are the windows of a tile copied. */
#pragma once
#include "cpu_gemm/blocks.h"
#include "taps.h"

enum { LONG_SEGMENT = 16, SHORTEST_SEGMENT = 3 };

static const scalar zeros[MAX_DEPTH];

struct window {
    int64_t y, x, offset; /* of its first tap, which may lie outside the image */
};

static void find_windows(const struct left *a, struct range rows, struct window windows[MR]) {
    int64_t x = rows.start % a->x.output, line = rows.start / a->x.output;
    int64_t y = line % a->y.output, image = line / a->y.output;
    for (int i = 0; i < rows.count; i++) {
        int64_t top = origin(&a->y, y), left = origin(&a->x, x);
        int64_t pixel = (image * a->y.input + top) * a->x.input + left;
        windows[i] = (struct window){top, left, pixel * a->channels};
        if (++x == a->x.output && (x = 0, ++y == a->y.output))
            y = 0, image++;
    }
}

INLINE int64_t tap_offset(const struct left *a, int64_t tap_y, int64_t tap_x) {
    return (tap_y * a->y.dilation * a->x.input + tap_x * a->x.dilation) * a->channels;
}

/* Whether the taps of a filter's row follow each other in memory. */
INLINE int has_joined_taps(const struct left *a) {
    return a->x.dilation == 1 && a->channels == a->group_channels;
}

static void copy_window(const struct left *a, struct window window, struct range depths,
                        scalar *row) {
    struct range down = taps_inside(&a->y, window.y), across = taps_inside(&a->x, window.x);
    if (down.count < a->y.taps || across.count < a->x.taps)
        memset(row, 0, depths.count * sizeof(scalar));
    int64_t joined = has_joined_taps(a) ? across.count : 1;
    for (int64_t tap_y = down.start; tap_y < end_of(down); tap_y++)
        for (int64_t tap_x = across.start; tap_x < end_of(across); tap_x += joined) {
            int64_t start = (tap_y * a->x.taps + tap_x) * a->group_channels - depths.start;
            int64_t end = min64(start + joined * a->group_channels, depths.count);
            const scalar *from = a->data + window.offset + tap_offset(a, tap_y, tap_x);
            for (int64_t p = max64(start, 0); p < end; p += LANES) {
                int count = min64(LANES, end - p);
                store_some(row + p, load_some(from + (p - start), count), count);
            }
        }
}

/* A segment covers `joined` taps of a filter's row. */
static int point_at_windows(const struct left *a, const struct window windows[MR], int height,
                            struct range depths, int64_t joined, struct segment *segments) {
    int64_t length = joined * a->group_channels, tap_y = 0, tap_x = 0, skipped = 0;
    if (depths.start) {
        int64_t tap = depths.start / length * joined;
        tap_y = tap / a->x.taps, tap_x = tap % a->x.taps, skipped = depths.start % length;
    }
    int count = 0;
    for (int64_t left = depths.count; left > 0; left -= segments[count++].depth, skipped = 0) {
        int64_t offset = tap_offset(a, tap_y, tap_x) + skipped;
        segments[count].depth = min64(length - skipped, left);
        for (int i = 0; i < height; i++) {
            uint64_t y = windows[i].y + tap_y * a->y.dilation;
            uint64_t x = windows[i].x + tap_x * a->x.dilation;
            int is_padding = y >= (uint64_t)a->y.input || x >= (uint64_t)a->x.input;
            segments[count].rows[i] = is_padding ? zeros : a->data + (windows[i].offset + offset);
        }
        if ((tap_x += joined) == a->x.taps)
            tap_x = 0, tap_y++;
    }
    return count;
}

INLINE int is_pointwise(const struct axis *axis) {
    return axis->taps == 1 && axis->stride == 1 && axis->padding == 0;
}

/* Each segment adds overhead to every tile of a sweep, while one copy serves all the tiles. */
INLINE int suits_copies(const struct block *block, int64_t length) {
    int would_fit = block->depths.count <= (MAX_SEGMENTS - 1) * length;
    return !would_fit || length < (block->columns.count > NR ? LONG_SEGMENT : SHORTEST_SEGMENT);
}

static int find_rows(const struct product *product, const struct block *block, struct range rows,
                     struct scratch *scratch, struct prefetcher *ahead) {
    const struct left *a = &product->a;
    struct segment *segments = scratch->segments;
    struct range depths = block->depths;
    int count = 1;
    if (is_pointwise(&a->y) && is_pointwise(&a->x)) {
        segments->depth = depths.count;
        for (int i = 0; i < rows.count; i++)
            segments->rows[i] = a->data + (rows.start + i) * a->channels + depths.start;
    } else {
        struct window windows[MR];
        find_windows(a, rows, windows);
        int is_joined = has_joined_taps(a);
        for (int i = 0; i < rows.count; i++)
            is_joined &= is_inside(&a->x, windows[i].x);
        int64_t joined = is_joined ? a->x.taps : 1;
        if (suits_copies(block, joined * a->group_channels)) {
            segments->depth = depths.count;
            for (int i = 0; i < rows.count; i++) {
                segments->rows[i] = scratch->staged + i * STAGED_STRIDE;
                copy_window(a, windows[i], depths, scratch->staged + i * STAGED_STRIDE);
            }
            return 1;
        }
        count = point_at_windows(a, windows, rows.count, depths, joined, segments);
    }
    /* Of the next tile's windows, only the pixels under the last taps have not been read yet. */
    const struct segment *last = &segments[count - 1];
    int64_t step = a->x.stride * a->channels, size = sizeof(scalar);
    if (last->rows[rows.count - 1] != zeros)
        *ahead = region(last->rows[rows.count - 1] + step, MR, last->depth * size, step * size);
    return count;
}
