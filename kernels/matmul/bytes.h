/* How int8 operands are laid out for the microkernel: b in panels, and a in rows, both of words. */
#pragma once
#include "words.h"
#include "cpu_gemm/microkernel.h"

_Static_assert(4 % NV == 0, "four vectors of words must fill whole panels");

static void pack_transposed_panel(const struct product *product, struct range columns,
                                  struct range depths, scalar *restrict panel) {
    int64_t padded = round_up(columns.count, LANES), stride = product->b_stride;
    for (int64_t j = 0; j < columns.count; j += LANES)
        for (int64_t p = 0; p < depths.count; p += LANES) {
            int64_t done = (depths.start + p) * GROUP, left = product->k - done;
            const int8_t *from = product->b + (columns.start + j) * stride + done;
            vector rows[LANES];
            if (j + LANES <= columns.count && p + LANES <= depths.count && left >= LANES * GROUP) {
                UNROLLED for (int r = 0; r < LANES; r++)
                    rows[r] = words_along(from + r * stride, LANES * GROUP) ^ B_OFFSET;
                transpose(rows);
                UNROLLED for (int r = 0; r < LANES; r++)
                    store(panel + (p + r) * padded + j, rows[r]);
                continue;
            }
            for (int r = 0; r < LANES; r++)
                rows[r] = words_along(from + min64(r, columns.count - j - 1) * stride, left);
            transpose(rows);
            for (int r = 0; r < min64(LANES, depths.count - p); r++)
                store(panel + (p + r) * padded + j, rows[r] ^ B_OFFSET);
        }
}

/* The last panel is only as wide as it has to be, in whole vectors. */
static void pack_b(const struct product *product, struct range columns, struct range depths,
                   scalar *restrict panels) {
    int64_t size = panel_size(depths.count), stride = product->b_stride;
    if (product->b_transposed) {
        for (int64_t j = columns.start; j < end_of(columns); j += NR, panels += size) {
            struct range own = {j, min64(NR, end_of(columns) - j)};
            pack_transposed_panel(product, own, depths, panels);
        }
        return;
    }
    int64_t width = columns.count, whole = width / NR * NR, padded = round_up(width - whole, LANES);
    for (int64_t p = 0; p < depths.count; p++) {
        int64_t done = (depths.start + p) * GROUP, rows = product->k - done, j = 0;
        const int8_t *from = product->b + done * stride + columns.start;
        vector words[4];
        scalar *to = panels + p * NR;
        for (; rows >= GROUP && j + 4 * LANES <= width; j += 4 * LANES) {
            words_across(words, from + j, stride, GROUP, 4 * LANES);
            UNROLLED for (int v = 0; v < 4; v++)
                store(to + v / NV * size + v % NV * LANES, words[v] ^ B_OFFSET);
            to += 4 / NV * size;
        }
        for (; j < width; j += 4 * LANES) {
            words_across(words, from + j, stride, rows, width - j);
            for (int64_t x = j, v = 0; x < width && v < 4; x += LANES, v++)
                store(panels + x / NR * size + p * (x < whole ? NR : padded) + x % NR,
                      words[v] ^ B_OFFSET);
        }
    }
}

static void stage_transposed_rows(const struct product *product, struct range rows,
                                  struct range depths, scalar *staged, int64_t staged_stride) {
    int64_t stride = product->a.stride;
    for (int64_t i = 0; i < rows.count; i += 4 * LANES)
        for (int64_t p = 0; p < depths.count; p += LANES) {
            int64_t count = min64(4 * LANES, rows.count - i);
            int64_t depth = min64(LANES, depths.count - p);
            vector words[LANES][4];
            for (int64_t r = 0, done = (depths.start + p) * GROUP; r < depth; r++, done += GROUP) {
                const int8_t *from = product->a.data + done * stride + rows.start + i;
                words_across(words[r], from, stride, product->k - done, count);
            }
            scalar *to = staged + i * staged_stride + p;
            copy_transposed(to, staged_stride, (const scalar *)words, 4 * LANES, depth, count);
        }
}

#define STAGES_ALL_ROWS 1

static void stage_rows(const struct product *product, struct range rows, struct range depths,
                       scalar *staged, int64_t staged_stride) {
    int64_t done = depths.start * GROUP, count = min64(depths.count * GROUP, product->k - done);
    if (product->a.is_transposed)
        stage_transposed_rows(product, rows, depths, staged, staged_stride);
    for (int64_t i = rows.start; i < end_of(rows); i++, staged += staged_stride) {
        if (!product->a.is_transposed) {
            const int8_t *from = product->a.data + i * product->a.stride + done;
            for (int64_t p = 0; p < depths.count; p += LANES)
                store(staged + p, words_along(from + p * GROUP, count - p * GROUP));
        }
        if (ROWS_HAVE_INITIAL_SUM) {
            vector totals[PIECE] = {{0}};
            for (int64_t p = 0; p < depths.count; p += LANES)
                totals[0] = multiply_add(totals[0], load(staged + p), splat(B_OFFSET));
            staged[-1] = -add_across(totals)[0];
        }
    }
}
