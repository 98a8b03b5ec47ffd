/* The microkernel. A tile of the result, of up to MR rows of NV vectors, stays in registers
 * while its rows of a are multiplied by a panel of b, which is NR columns wide. */
#pragma once
#include "prefetch.h"
#include "shuffles.h"

enum { NR = NV * LANES, UNROLL = VECTOR_BYTES == 64 ? 4 : 8 };

/* A range of k over which each row of a is contiguous. */
struct segment {
    int64_t depth;
    const scalar *rows[MR];
};

/* A row of tiles that lie side by side, and so use the same rows of a. */
struct sweep {
    const struct segment *segments, *segments_end;
    int64_t tiles;
    int last_lanes;              /* of each row's last vector, how many are in the result */
    const scalar *b;
    int64_t b_stride, b_advance; /* from row to row of a panel, and from panel to panel */
    scalar *packed;              /* where a sweep that packs leaves the panels */
    scalar *c;
    int64_t c_stride;
    const scalar *addend;        /* c, the bias, or NULL */
    int64_t addend_stride;
    struct prefetcher of_c, of_a, of_b; /* fetched in this order */
    int doubles_rate, prefetches_c;
};

/* One row more than the depth, so that panels start in different cache sets. */
INLINE int64_t panel_size(int64_t depth) { return (depth + 1) * NR; }

INLINE void add_outer_product(vector sums[MR][NV], const scalar *const rows[MR], int64_t p,
                              const scalar *b, int64_t b_stride, scalar *packed, int height,
                              int vectors, int packs) {
    vector row_of_b[NV];
    UNROLLED for (int j = 0; j < vectors; j++) {
        row_of_b[j] = load(b + j * LANES);
        if (packs)
            store(packed + j * LANES, row_of_b[j]);
        /* Stores, and loads that straddle two lines, miss L1 only one or two at a time. */
        if (packs && j * LANES % LINE == 0) {
            __builtin_prefetch(b + 4 * b_stride + j * LANES + LINE - 1);
            __builtin_prefetch(packed + 8 * NR + j * LANES, 1);
        }
    }
    UNROLLED for (int i = 0; i < height; i++)
        UNROLLED for (int j = 0; j < vectors; j++)
            sums[i][j] = multiply_add(sums[i][j], splat(rows[i][p]), row_of_b[j]);
}

INLINE void write_tile(const struct sweep *sweep, int64_t column, vector sums[MR][NV], int height,
                       int vectors) {
    int last = vectors - 1, lanes = sweep->last_lanes;
    int64_t c_stride = sweep->c_stride, addend_stride = sweep->addend_stride;
    if (sweep->addend) {
        const scalar *row = sweep->addend + column;
        UNROLLED for (int i = 0; i < height; i++, row += addend_stride) {
            UNROLLED for (int j = 0; j < last; j++) sums[i][j] += load(row + j * LANES);
            sums[i][last] += load_some(row + last * LANES, lanes);
        }
    }
    scalar *row = sweep->c + column;
    UNROLLED for (int i = 0; i < height; i++, row += c_stride) {
        UNROLLED for (int j = 0; j < last; j++) store(row + j * LANES, sums[i][j]);
        store_some(row + last * LANES, sums[i][last], lanes);
    }
}

INLINE struct prefetcher *after_c(struct sweep *sweep) {
    return sweep->of_a.rows > 0 ? &sweep->of_a : &sweep->of_b;
}

/* The last three arguments are compile-time constants. With `packs`, it also packs b as it reads
 * it, which costs almost nothing beside the arithmetic. */
INLINE void sweep_tiles(struct sweep *sweep, int height, int vectors, int packs) {
    scalar *packed = sweep->packed;
    for (int64_t tile = 0; tile < sweep->tiles; tile++) {
        const scalar *c = sweep->c + tile * NR;
        struct prefetcher *ahead = &sweep->of_c;
        if (sweep->prefetches_c) {
            *ahead = region(c, height, vectors * VECTOR_BYTES, sweep->c_stride * sizeof(scalar));
        } else {
            UNROLLED for (int i = 0; i < height; i++, c += sweep->c_stride)
                UNROLLED for (int j = 0; j < vectors * LANES + LINE; j += LINE)
                    __builtin_prefetch(c + min64(j, vectors * LANES - 1), 1);
            ahead = after_c(sweep);
        }
        vector sums[MR][NV];
        UNROLLED for (int i = 0; i < height; i++) {
            scalar start = ROWS_HAVE_INITIAL_SUM ? sweep->segments->rows[i][-1] : 0;
            UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = splat(start);
        }
        const scalar *b = sweep->b + tile * sweep->b_advance;
        int64_t b_stride = sweep->b_stride;
        for (const struct segment *each = sweep->segments; each < sweep->segments_end; each++) {
            const scalar *rows[MR];
            UNROLLED for (int i = 0; i < height; i++) rows[i] = each->rows[i];
            int64_t p = 0, depth = each->depth;
            for (; p + UNROLL <= depth; p += UNROLL) {
                if (prefetch_step(ahead, sweep->doubles_rate))
                    ahead = after_c(sweep);
                UNROLLED for (int step = 0; step < UNROLL; step++, b += b_stride, packed += NR)
                    add_outer_product(sums, rows, p + step, b, b_stride, packed, height, vectors,
                                      packs);
            }
            _Pragma("GCC unroll 1") for (; p < depth; p++, b += b_stride, packed += NR)
                add_outer_product(sums, rows, p, b, b_stride, packed, height, vectors, packs);
        }
        packed += NR;
        write_tile(sweep, tile * NR, sums, height, vectors);
    }
}
