/* The driver of kernels that first reduce each row to a summary, and then write it. The
 * including file defines `summary`, MIN_WORK_PER_THREAD, and the four functions declared here.
 * No result depends on the number of threads. */
#pragma once
#include "pieces.h"
#include "threads.h"

typedef struct {
    const float *x, *weight, *bias;
    float *out, eps;
    int64_t m, n;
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
};

INLINE piece piece_at(const problem *p, int64_t row, int64_t start, int64_t length) {
    return (piece){.x = p->x + row * p->n + start,
                   .out = p->out + row * p->n + start,
                   .length = length,
                   .weight = p->weight ? p->weight + start : NULL,
                   .bias = p->bias ? p->bias + start : NULL};
}

/* Rows that are shorter than a vector are transposed, so that each lane holds one row. */
static void do_tile(const problem *p, const float *x, float *out) {
    vector columns[LANES];
    int64_t n = max64(p->n, 1); /* tells the compiler that there is a first column */
    for (int64_t j = 0; j < n; j++) {
        vector column = {0};
        for (int lane = 0; lane < LANES; lane++)
            column[lane] = x[lane * n + j];
        columns[j] = column;
    }
    process_columns(p, columns, n);
    for (int64_t j = 0; j < n; j++)
        for (int lane = 0; lane < LANES; lane++)
            out[lane * n + j] = columns[j][lane];
}

static void do_narrow_rows(const problem *p, int64_t row, int64_t end) {
    for (; row + LANES <= end; row += LANES)
        do_tile(p, p->x + row * p->n, p->out + row * p->n);
    if (row < end) {
        float padded[LANES * LANES] = {0};
        memcpy(padded, p->x + row * p->n, (end - row) * p->n * sizeof(float));
        do_tile(p, padded, padded);
        memcpy(p->out + row * p->n, padded, (end - row) * p->n * sizeof(float));
    }
}

static void do_whole_rows(const problem *p, int64_t row, int64_t end) {
    int64_t batch = max64(1, min64(BATCH, PIECE / 4 / p->n));
    for (; row < end; row += batch) {
        summary own[BATCH];
        int rows = min64(batch, end - row);
        for (int i = 0; i < rows; i++)
            own[i] = summarize(piece_at(p, row + i, 0, p->n));
        for (int i = 0; i < rows; i++)
            finish(p, piece_at(p, row + i, 0, p->n), own[i], NULL);
    }
}

typedef struct {
    const problem *p;
    int64_t row, pieces, length;
    summary *own, whole;
} long_row;

/* The last piece also takes what is left over. */
INLINE piece piece_of(const long_row *r, int64_t i) {
    int64_t start = i * r->length;
    return piece_at(r->p, r->row, start, i + 1 < r->pieces ? r->length : r->p->n - start);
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
    for (r.row = row; r.row < end; r.row++) {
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
        do_narrow_rows(p, row, end);
    else if (p->n <= PIECE)
        do_whole_rows(p, row, end);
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
