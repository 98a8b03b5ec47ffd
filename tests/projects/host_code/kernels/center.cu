#include <cooperative_groups.h>

__global__ void center(const int *x, int *out, long n, int *total) {
    auto grid = cooperative_groups::this_grid();
    for (long i = grid.thread_rank(); i < n; i += grid.size())
        atomicMax(total, x[i] & 255);
    grid.sync();
    for (long i = grid.thread_rank(); i < n; i += grid.size())
        out[i] = (x[i] & 255) - *total;
}
