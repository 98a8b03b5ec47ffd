/* Deals products of equal size among threads. They share nothing, and never wait for each other. */
#pragma once
#include <stdlib.h>

#include "../threads.h"
#include "blocks.h"

struct job {
    struct product first;
    int64_t count;
    const void *context;
    scalar *partial_sums;
    int slices;
};

/* The kernel defines these two. */
static struct product product_of(const struct job *job, int64_t index);
static void multiply(const struct product *product, struct block block);

enum {
    /* Fetching a thread's columns of b takes about as long as this many rows, and likewise a. */
    COST_OF_B = 16,
    COST_OF_A = 16,
    VECTORS_FOR_A_THREAD = 12000, /* multiply-adds, which take a few microseconds */
    MAX_PARTIAL_SUMS = 128 * 128,
};

/* Into how many parts to cut the columns. The rows of all products take the other threads. */
static int column_parts(const struct job *job, int threads) {
    int64_t m = job->first.m, tiles = job->count * divide_up(m, MR);
    int64_t vectors = divide_up(job->first.n, LANES);
    int best = 1;
    double least_cost = 0;
    for (int parts = 1; parts <= least(threads, vectors); parts++) {
        double rows = (double)divide_up(tiles, threads / parts) * m / divide_up(m, MR);
        double columns = divide_up(vectors, parts) * LANES;
        double cost = (rows + COST_OF_B * (rows > m ? rows / m : 1)) * (columns + COST_OF_A);
        if (parts == 1 || cost < least_cost)
            best = parts, least_cost = cost;
    }
    return best;
}

static struct range part_of(int64_t count, int64_t unit, int part, int parts) {
    int64_t units = divide_up(count, unit), start = start_of_part(units, part, parts) * unit;
    return (struct range){start, least(start_of_part(units, part + 1, parts) * unit, count) - start};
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
        int64_t top = most(rows.start - index * padded, 0);
        int64_t bottom = least(end_of(rows) - index * padded, m);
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

/* A small result of long sums is cut along the depth. Says whether it had the memory. */
static int multiply_in_slices(struct job *job, int threads) {
    struct product product = product_of(job, 0);
    int64_t m = product.m, n = product.n;
    job->slices = threads;
    if (!(job->partial_sums = malloc((threads - 1) * m * n * sizeof(scalar))))
        return 0;
    run_on_threads(threads, multiply_slices, job);
    for (int64_t row = 0; row < (threads - 1) * m; row++)
        for (int64_t j = 0; j < n; j++)
            product.c[row % m * product.c_stride + j] += job->partial_sums[row * n + j];
    if (product.activation != NONE)
        activate(product.activation, product.c, product.c_stride, m, n);
    free(job->partial_sums);
    return 1;
}

static void multiply_all(struct job *job) {
    int64_t m = job->first.m, n = job->first.n, depth = divide_up(job->first.k, GROUP);
    double vectors = (double)job->count * (m + COST_OF_B / 2) * divide_up(n, LANES) * (depth + 8);
    int threads = threads_for(vectors, VECTORS_FOR_A_THREAD);
    int is_deep = depth >= 256 * threads && depth >= 4 * n && m * n <= MAX_PARTIAL_SUMS;
    int is_narrow = m < 8 * MR * threads && n < 4 * NR * threads;
    if (!(threads > 1 && job->count == 1 && is_deep && is_narrow && multiply_in_slices(job, threads)))
        run_on_threads(threads, multiply_share, job);
}
