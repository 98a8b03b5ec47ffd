/* Sharing work among OpenMP's threads, whose number follows OMP_NUM_THREADS and the affinity.
 * Without OpenMP there is one. */
#pragma once
#include <stdint.h>

#ifdef _OPENMP
#include <omp.h>
#endif

/* How many threads are worth starting, if each should get at least `share` of the `work`. */
static inline int threads_for(double work, double share) {
#ifdef _OPENMP
    if (work >= 2 * share && !omp_in_parallel()) {
        int available = omp_get_max_threads();
        if (work >= available * share)
            return available;
        if (work >= available * share / 4) /* a larger team takes longer to start */
            return (int)(work / share);
    }
#endif
    return 1;
}

/* Calls task(job, thread, threads) on each of up to `wanted` threads, and waits for them all. */
static inline void run_on_threads(int wanted, void (*task)(const void *, int, int),
                                  const void *job) {
#ifdef _OPENMP
    if (wanted > 1) {
        /* Always the whole team: libgomp ends the threads that a smaller one leaves out. */
#pragma omp parallel
        {
            int threads = omp_get_num_threads() < wanted ? omp_get_num_threads() : wanted;
            if (omp_get_thread_num() < threads)
                task(job, omp_get_thread_num(), threads);
        }
        return;
    }
#endif
    task(job, 0, 1);
}

/* Where part number `part` starts, if `count` items are divided evenly into `parts`. */
static inline int64_t start_of_part(int64_t count, int64_t part, int64_t parts) {
    return count / parts * part + count % parts * part / parts;
}
