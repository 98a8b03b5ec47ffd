/* Products computed as dot products along k, which packs nothing large: a few rows times a
 * transposed b, or a times a few columns. */
#pragma once
#include "batch.h"

enum {
    DOT_ROWS = VECTOR_BYTES == 64 ? 6 : 3,
    DOT_COLUMNS = 4,
    COLUMN_ROWS = 8, /* of a tile with one column; this many sums hide the FMA's latency */
    DOT_DEPTH = 2048,
    MAX_DOT_ROWS = 18, /* for more, transposing b pays */
};

struct dots {
    const scalar *a, *b; /* both run along the depth */
    int64_t a_stride, b_stride, depth;
    int columns;
    scalar *c;
    int64_t c_stride;
    const scalar *addend;
    int64_t addend_stride;
    struct prefetcher ahead;
};

INLINE void add_products(vector sums[COLUMN_ROWS][DOT_COLUMNS], const scalar *a, int64_t a_stride,
                         const scalar *const b[DOT_COLUMNS], int64_t p, int lanes, int height,
                         int width) {
    vector rows[COLUMN_ROWS];
    UNROLLED for (int i = 0; i < height; i++)
        rows[i] = lanes == LANES ? load(a + i * a_stride) : load_first(a + i * a_stride, lanes);
    UNROLLED for (int j = 0; j < width; j++) {
        vector column = lanes == LANES ? load(b[j] + p) : load_first(b[j] + p, lanes);
        UNROLLED for (int i = 0; i < height; i++)
            sums[i][j] = multiply_add(sums[i][j], rows[i], column);
    }
}

/* Several rows share the shuffles that add up their lanes. */
INLINE void write_column(const struct dots *dots, vector sums[COLUMN_ROWS][DOT_COLUMNS],
                         int height) {
    UNROLLED for (int top = 0; top < height; top += PIECE) {
        vector terms[PIECE];
        UNROLLED for (int i = 0; i < PIECE; i++) terms[i] = sums[min64(top + i, height - 1)][0];
        vector totals = add_across(terms);
        UNROLLED for (int i = top; i < min64(top + PIECE, height); i++) {
            scalar addend = dots->addend ? dots->addend[i * dots->addend_stride] : 0;
            dots->c[i * dots->c_stride] = totals[i - top] + addend;
        }
    }
}

/* `height` and `width` are constants. Columns past the result's edge repeat its last column. */
INLINE void dot_tile(struct dots *dots, int height, int width) {
    vector sums[COLUMN_ROWS][DOT_COLUMNS];
    const scalar *b[DOT_COLUMNS];
    UNROLLED for (int j = 0; j < DOT_COLUMNS; j++) {
        b[j] = dots->b + min64(j, dots->columns - 1) * dots->b_stride;
        UNROLLED for (int i = 0; i < height; i++) sums[i][j] = (vector){0};
    }
    const scalar *a = dots->a;
    int64_t p = 0, depth = dots->depth, a_stride = dots->a_stride;
    /* Peel enough elements to align the operand that has the most loads. */
    int lead = -(uintptr_t)(height > width ? a : b[0]) % VECTOR_BYTES / sizeof(scalar);
    if (lead && depth >= 16 * LANES)
        add_products(sums, a, a_stride, b, 0, p = lead, height, width);
    for (; p + LANES <= depth; p += LANES) {
        prefetch_step(&dots->ahead, 0);
        add_products(sums, a + p, a_stride, b, p, LANES, height, width);
    }
    if (p < depth)
        add_products(sums, a + p, a_stride, b, p, depth - p, height, width);
    if (width == 1) {
        write_column(dots, sums, height);
        return;
    }
    UNROLLED for (int i = 0; i < height; i++)
        UNROLLED for (int j = 0; j < width; j += PIECE) {
            vector total = add_across(&sums[i][j]);
            int lanes = max64(min64(PIECE, dots->columns - j), 0);
            if (dots->addend)
                total += load_first(dots->addend + i * dots->addend_stride + j, lanes);
            store_first(dots->c + i * dots->c_stride + j, total, lanes);
        }
}

static void dot_any_tile(struct dots *dots, int height) {
    UNROLLED for (int each = 1; each <= COLUMN_ROWS; each++) {
        if (height == each && dots->columns == 1)
            dot_tile(dots, each, 1);
        else if (height == each && each <= DOT_ROWS)
            dot_tile(dots, each, DOT_COLUMNS);
    }
}

static int suits_dots(const struct product *product, const struct block *block) {
    int64_t m = block->rows.count, n = block->columns.count, k = block->depths.count;
    if (product->a.is_transposed)
        return 0;
    if (k < 2 * LANES) /* the horizontal sums pay only for a matrix times a vector */
        return product->n == 1 && k > (m < COLUMN_ROWS ? LANES : 4);
    if (product->b_transposed && m <= min64(MAX_DOT_ROWS, k / LANES))
        return 1;
    int is_narrow = n <= LANES * 3 / 4 && n <= k / LANES; /* tiles would leave most lanes idle */
    return is_narrow && (m >= 8 || product->b_transposed || product->n == 1);
}

static void dot_block(const struct product *product, struct block block, const scalar *b,
                      int64_t b_stride, int is_first) {
    int64_t m = block.rows.count, n = block.columns.count, size = sizeof(scalar);
    struct dots dots = {.a_stride = product->a.stride, .b_stride = b_stride};
    dots.depth = block.depths.count, dots.c_stride = product->c_stride;
    dots.addend_stride = is_first ? 0 : dots.c_stride;
    const scalar *a = product->a.data + block.rows.start * dots.a_stride + block.depths.start;
    scalar *c = product->c + block.rows.start * dots.c_stride + block.columns.start;
    const scalar *bias = product->bias ? product->bias + block.columns.start : NULL;
    /* The outer loop goes over the larger operand, so that it is read only once. */
    int64_t height = even_size(m, n == 1 ? COLUMN_ROWS : DOT_ROWS, 1), down = divide_up(m, height);
    int64_t across = divide_up(n, DOT_COLUMNS), is_tall = m > n;
    /* With one row or column, out-of-order execution prefetches well enough. */
    int fetches = min64(m, n) > 1 && !is_near(&block);
    for (int64_t outer = 0; outer < (is_tall ? down : across); outer++)
        for (int64_t inner = 0; inner < (is_tall ? across : down); inner++) {
            int64_t i = (is_tall ? outer : inner) * height;
            int64_t j = (is_tall ? inner : outer) * DOT_COLUMNS;
            dots.a = a + i * dots.a_stride, dots.b = b + j * b_stride;
            dots.c = c + i * dots.c_stride + j;
            dots.addend = !is_first ? dots.c : bias ? bias + j : NULL;
            dots.columns = min64(DOT_COLUMNS, n - j);
            if (inner == 0 && fetches) {
                int64_t rows = is_tall ? height : DOT_COLUMNS;
                int64_t stride = is_tall ? dots.a_stride : b_stride;
                const scalar *next = (is_tall ? dots.a : dots.b) + rows * stride;
                dots.ahead = region(next, rows, dots.depth * size, stride * size);
            }
            dot_any_tile(&dots, min64(height, m - i));
        }
}

static void multiply_by_dots(const struct product *product, struct block whole) {
    struct range rows = whole.rows, columns = whole.columns;
    /* Blocks along k are short enough for the smaller operand to stay in a cache. */
    int64_t deepest = DOT_DEPTH * (min64(rows.count, columns.count) <= 4 ? 4 : 1);
    int64_t depth = even_size(whole.depths.count, deepest, LINE), stride = product->b_stride;
    FOR_EACH_PART(depths, whole.depths, depth) {
        struct block block = {rows, columns, depths};
        int is_first = depths.start == whole.depths.start;
        if (b_runs_along_k(product)) {
            const scalar *b = product->b + columns.start * stride + depths.start;
            dot_block(product, block, b, stride, is_first);
        } else {
            scalar *turned = own_scratch()->panels;
            int64_t turned_stride = round_up(depth, 2 * LINE) + LINE;
            const scalar *b = product->b + depths.start * stride + columns.start;
            copy_transposed(turned, turned_stride, b, stride, depths.count, columns.count);
            dot_block(product, block, turned, turned_stride, is_first);
        }
    }
    activate_block(product, rows, columns);
}
