/* Partitions a batch of equal-sized products among threads. The threads share no buffers, and
 * never wait for each other. */
#pragma once
#include <stdlib.h>

#include "../threads.h"
#include "blocks.h"

struct job {
    struct product first;
    int64_t count;
    scalar *partial_sums;
    int slices;
};

/* The kernel defines these two. */
static struct product product_of(const struct job *job, int64_t index);
INLINE void multiply(const struct product *product, struct block block);

enum {
    /* Loading a thread's columns of b takes about as long as multiplying this many rows by them,
     * and likewise for a. */
    COST_OF_B = 16,
    COST_OF_A = 16,
    COST_OF_C = 4096, /* for a depth of 1: strips of c are slower to write than whole rows */
    SLICED_ROWS = 2,
    MIN_VECTORS_PER_THREAD = 6000, /* multiply-adds, which take a few microseconds */
    MAX_PARTIAL_SUMS = 128 * 128,
};

/* How many parts to split the columns into. The remaining threads split the rows of all
 * products. */
static int column_parts(const struct job *job, int threads) {
    int64_t m = job->first.m, tiles = job->count * divide_up(m, MR);
    int64_t vectors = divide_up(job->first.n, LANES);
    int best = 1;
    double least_cost = 0;
    for (int parts = 1; parts <= min64(threads, vectors); parts++) {
        double rows = (double)divide_up(tiles, threads / parts) * m / divide_up(m, MR);
        double columns = divide_up(vectors, parts) * LANES;
        double products = rows > m ? rows / m : 1, overhead = COST_OF_C / (job->first.k + 1);
        double cost = (rows + COST_OF_B * products) * (columns + COST_OF_A + overhead);
        if (parts == 1 || cost < least_cost)
            best = parts, least_cost = cost;
    }
    return best;
}

static struct range part_of(int64_t count, int64_t unit, int part, int parts) {
    int64_t units = divide_up(count, unit), start = start_of_part(units, part, parts) * unit;
    int64_t end = min64(start_of_part(units, part + 1, parts) * unit, count);
    return (struct range){start, end - start};
}

static void multiply_share(const void *pointer, int thread, int threads) {
    const struct job *job = pointer;
    int64_t m = job->first.m, n = job->first.n, padded = round_up(m, MR);
    struct range rows = {0, job->count * padded}, columns = {0, n};
    if (threads > 1) {
        int across = column_parts(job, threads), down = threads / across;
        if (thread >= across * down)
            return;
        rows = part_of(rows.count, MR, thread / across, down);
        columns = part_of(n, n >= 8 * NR * across ? NR : LANES, thread % across, across);
    }
    struct range depths = {0, divide_up(job->first.k, GROUP)};
    for (int64_t index = rows.start / padded; index * padded < end_of(rows); index++) {
        int64_t top = max64(rows.start - index * padded, 0);
        int64_t bottom = min64(end_of(rows) - index * padded, m);
        struct product product = product_of(job, index);
        if (top < bottom)
            multiply(&product, (struct block){{top, bottom - top}, columns, depths});
    }
}

static void multiply_slices(const void *pointer, int thread, int threads) {
    const struct job *job = pointer;
    for (int slice = thread; slice < job->slices; slice += threads) {
        struct product product = product_of(job, 0);
        product.activation = NONE;
        if (slice > 0) {
            product.c = job->partial_sums + (slice - 1) * product.m * product.n;
            product.c_stride = product.n, product.bias = NULL;
        }
        struct range depths = part_of(divide_up(product.k, GROUP), LINE, slice, job->slices);
        multiply(&product, (struct block){{0, product.m}, {0, product.n}, depths});
    }
}

static void add_slices(const void *pointer, int thread, int threads) {
    const struct job *job = pointer;
    struct product product = product_of(job, 0);
    int64_t m = product.m, n = product.n;
    struct range rows = m >= threads ? part_of(m, 1, thread, threads) : (struct range){0, m};
    struct range columns = m >= threads ? (struct range){0, n} : part_of(n, LINE, thread, threads);
    for (int64_t i = rows.start; i < end_of(rows); i++) {
        scalar *row = product.c + i * product.c_stride;
        for (int64_t j = columns.start; j < end_of(columns); j += LANES) {
            int lanes = min64(LANES, end_of(columns) - j);
            vector total = load_some(row + j, lanes);
            for (int slice = 1; slice < job->slices; slice++)
                total += load_some(job->partial_sums + ((slice - 1) * m + i) * n + j, lanes);
            store_some(row + j, total, lanes);
        }
    }
    activate_block(&product, rows, columns);
}

/* Split-K: each thread takes a slice of k. Returns 0 if the partial sums could not be allocated. */
static int multiply_in_slices(struct job *job, int threads) {
    int64_t count = (threads - 1) * job->first.m * job->first.n;
    job->slices = threads;
    if (!(job->partial_sums = malloc(count * sizeof(scalar))))
        return 0;
    run_on_threads(threads, multiply_slices, job);
    run_on_threads(count > 4096 ? threads : 1, add_slices, job);
    free(job->partial_sums);
    return 1;
}

static int suits_slices(const struct product *product, int64_t depth, int threads) {
    int64_t m = product->m, n = product->n;
    if (m * n > MAX_PARTIAL_SUMS)
        return 0;
    /* Whole rows of b are read faster than narrow strips, which also crowd into few cache sets. */
    if (m <= SLICED_ROWS && !product->b_transposed && n * sizeof(element) < 8192 * threads)
        return depth >= 16 * m * threads && n * depth >= l2_capacity() / 8 * threads;
    return depth >= 256 * threads && depth >= 4 * n && m < 8 * MR * threads && n < 4 * NR * threads;
}

static void multiply_all(struct job *job) {
    int64_t m = job->first.m, n = job->first.n, depth = divide_up(job->first.k, GROUP);
    double vectors = (double)job->count * (m + COST_OF_B / 2) * divide_up(n, LANES) * (depth + 8);
    int threads = threads_for(vectors, MIN_VECTORS_PER_THREAD);
    int is_sliced = threads > 1 && job->count == 1 && suits_slices(&job->first, depth, threads);
    if (!is_sliced || !multiply_in_slices(job, threads))
        run_on_threads(threads, multiply_share, job);
}
