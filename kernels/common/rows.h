/* The driver of kernels that first reduce each row to a summary, and then write it. The
 * including file defines `summary`, MIN_WORK_PER_THREAD, and the four functions declared here.
 * No result depends on the number of threads. */
#pragma once
#include "pieces.h"
#include "row_cursor.h"
#include "threads.h"

typedef struct {
    row_layout rows;
    int64_t m, n;
    const float *weight, *bias;
    float eps;
} problem;

INLINE summary summarize(piece);
INLINE summary merge(summary, summary);
/* Writes a piece, given its own summary and, unless it is all of its row, the row's. */
INLINE void finish(const problem *, piece, summary own, const summary *row);
/* Computes short rows in place. Each vector is one column, with one row in each lane. */
INLINE void process_columns(const problem *, vector *columns, int n);

enum {
    PIECE = 4096,       /* longer rows are cut, so that a second pass finds its data in L1 */
    MAX_PIECES = 1024, /* past that, the pieces grow */
    BATCH = 8,          /* short rows that are processed together, to hide latency */
    MAX_GATHERED = 2 * LANES,
};

INLINE piece whole_row(const problem *p, const float *x, float *out) {
    return (piece){.x = x, .out = out, .length = p->n, .next = p->rows.x_strides.inner,
                   .weight = p->weight, .bias = p->bias};
}

/* Rows that are shorter than a vector are transposed, so that each lane holds one row. A tile is
 * LANES evenly spaced rows. */
static __attribute__((noinline)) void do_tiles(const problem *p, const float *x, int64_t x_stride,
                                               float *out, int64_t out_stride, int64_t tiles) {
    vector columns[LANES];
    int64_t n = max64(p->n, 1); /* tells the compiler that there is a first column */
    for (; tiles > 0; tiles--, x += LANES * x_stride, out += LANES * out_stride) {
        for (int64_t j = 0; j < n; j++) {
            vector column = {0};
            for (int lane = 0; lane < LANES; lane++)
                column[lane] = x[lane * x_stride + j];
            columns[j] = column;
        }
        process_columns(p, columns, n);
        for (int64_t j = 0; j < n; j++)
            for (int lane = 0; lane < LANES; lane++)
                out[lane * out_stride + j] = columns[j][lane];
    }
}

/* Rows that are too few for a tile, or not evenly spaced, are first copied next to each other. */
static void do_gathered_rows(const problem *p, row_cursor *at, int64_t count) {
    float gathered[MAX_GATHERED * LANES], *outs[MAX_GATHERED];
    int64_t n = p->n, tiles = divide_up(count, LANES);
    for (int64_t i = 0; i < count; i++, skip_rows(&p->rows, at, 1)) {
        store(gathered + i * n, load_first(at->x, n));
        outs[i] = at->out;
    }
    memset(gathered + count * n, 0, (tiles * LANES - count) * n * sizeof(float));
    do_tiles(p, gathered, n, gathered, n, tiles);
    for (int64_t i = 0; i < count; i++)
        store_first(outs[i], load(gathered + i * n), n);
}

static void do_narrow_rows(const problem *p, int64_t row, int64_t count) {
    const row_layout *rows = &p->rows;
    row_cursor at = find_row(rows, row);
    while (count > 0) {
        int64_t tiles = min64(count, evenly_spaced_rows(rows, &at)) / LANES;
        int64_t done = tiles ? tiles * LANES : min64(count, MAX_GATHERED);
        if (tiles) {
            do_tiles(p, at.x, rows->x_strides.inner, at.out, rows->out_strides.inner, tiles);
            skip_rows(rows, &at, done);
        } else {
            do_gathered_rows(p, &at, done);
        }
        count -= done;
    }
}

static void do_whole_rows(const problem *p, int64_t row, int64_t count) {
    row_cursor at = find_row(&p->rows, row);
    int64_t batch = max64(1, min64(BATCH, PIECE / 4 / p->n));
    int64_t x_stride = p->rows.x_strides.inner, out_stride = p->rows.out_strides.inner;
    while (count > 0) {
        summary own[BATCH];
        int rows = min64(min64(batch, count), evenly_spaced_rows(&p->rows, &at));
        for (int i = 0; i < rows; i++)
            own[i] = summarize(whole_row(p, at.x + i * x_stride, at.out + i * out_stride));
        for (int i = 0; i < rows; i++)
            finish(p, whole_row(p, at.x + i * x_stride, at.out + i * out_stride), own[i], NULL);
        skip_rows(&p->rows, &at, rows);
        count -= rows;
    }
}

typedef struct {
    const problem *p;
    row_cursor at;
    int64_t pieces, length;
    summary *own, whole;
} long_row;

/* The last piece also takes what is left over. */
INLINE piece piece_of(const long_row *r, int64_t i) {
    const problem *p = r->p;
    int64_t start = i * r->length, length = i + 1 < r->pieces ? r->length : p->n - start;
    return (piece){.x = r->at.x + start, .out = r->at.out + start, .length = length, .next = length,
                   .weight = p->weight ? p->weight + start : NULL,
                   .bias = p->bias ? p->bias + start : NULL};
}

static void summarize_pieces(const void *job, int thread, int threads) {
    const long_row *r = job;
    unsigned mode = flush_subnormals();
    int64_t end = start_of_part(r->pieces, thread + 1, threads);
    for (int64_t i = start_of_part(r->pieces, thread, threads); i < end; i++)
        r->own[i] = summarize(piece_of(r, i));
    restore_mode(mode);
}

static void finish_pieces(const void *job, int thread, int threads) {
    const long_row *r = job;
    unsigned mode = flush_subnormals();
    int64_t end = start_of_part(r->pieces, thread + 1, threads);
    for (int64_t i = start_of_part(r->pieces, thread, threads); i < end; i++)
        finish(r->p, piece_of(r, i), r->own[i], &r->whole);
    restore_mode(mode);
}

static void do_long_rows(const problem *p, int64_t row, int64_t end, int threads) {
    summary own[MAX_PIECES];
    int64_t length = round_up(divide_up(p->n, min64(divide_up(p->n, PIECE), MAX_PIECES)), LINE);
    long_row r = {.p = p, .pieces = divide_up(p->n - LINE, length), .length = length, .own = own};
    for (; row < end; row++) {
        r.at = find_row(&p->rows, row);
        run_on_threads(threads, summarize_pieces, &r);
        r.whole = own[0];
        for (int64_t i = 1; i < r.pieces; i++)
            r.whole = merge(r.whole, own[i]);
        run_on_threads(threads, finish_pieces, &r);
    }
}

static void do_share_of_rows(const void *job, int thread, int threads) {
    const problem *p = job;
    int64_t row = start_of_part(p->m, thread, threads);
    int64_t end = start_of_part(p->m, thread + 1, threads);
    unsigned mode = flush_subnormals();
    if (p->n < LANES)
        do_narrow_rows(p, row, end - row);
    else if (p->n <= PIECE)
        do_whole_rows(p, row, end - row);
    else
        do_long_rows(p, row, end, 1);
    restore_mode(mode);
}

static void do_rows(const problem *p) {
    /* A short row costs as much as about this many elements of a long one. */
    double row_work = p->n < LANES ? 8 * p->n : p->n + 64;
    int across_rows = min64(p->m, threads_for(p->m * row_work, MIN_WORK_PER_THREAD));
    /* Threads that share a row must synchronise twice for it. */
    int on_one_row = p->n > PIECE ? threads_for(p->n, 2 * MIN_WORK_PER_THREAD) : 1;
    if (on_one_row > 1 && 1.1 * p->m / on_one_row < divide_up(p->m, across_rows))
        do_long_rows(p, 0, p->m, on_one_row);
    else
        run_on_threads(across_rows, do_share_of_rows, p);
}
