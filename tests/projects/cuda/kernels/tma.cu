#include <cuda/ptx>

namespace ptx = cuda::ptx;

// Returns when the copy engine has brought one tile of `from`.
__device__ void fetch(T *tile, const CUtensorMap *from, const int32_t (&corner)[2]) {
    __shared__ uint64_t arrival;
    if (threadIdx.x == 0) {
        ptx::mbarrier_init(&arrival, 1);
        ptx::fence_proxy_async();
        ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared,
                                       &arrival, ROWS * ROW_BYTES);
        ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile, from, corner,
                                  &arrival);
    }
    __syncthreads();
    while (!ptx::mbarrier_try_wait_parity(&arrival, 0))
        continue;
}

constexpr int COLUMNS = ROW_BYTES / sizeof(T);

__global__ void copy(const __grid_constant__ CUtensorMap from,
                     const __grid_constant__ CUtensorMap to) {
    __shared__ alignas(1024) T tile[ROWS * COLUMNS];
    const int32_t corner[2] = {int32_t(blockIdx.y * COLUMNS), int32_t(blockIdx.x * ROWS)};
    fetch(tile, &from, corner);
    ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, &to, corner, tile);
    ptx::cp_async_bulk_commit_group();
    ptx::cp_async_bulk_wait_group(ptx::n32_t<0>());
}

// It reads the tile itself, so it is right only if the swizzle is the one that was asked for.
__global__ void transpose(const __grid_constant__ CUtensorMap from, T *out, int64_t m, int64_t n) {
    __shared__ alignas(1024) T tile[ROWS * COLUMNS];
    const int32_t corner[2] = {int32_t(blockIdx.y * COLUMNS), int32_t(blockIdx.x * ROWS)};
    fetch(tile, &from, corner);
    for (int i = threadIdx.x; i < ROWS * COLUMNS; i += blockDim.x) {
        int64_t row = corner[1] + i / COLUMNS, column = corner[0] + i % COLUMNS;
        int byte = i * sizeof(T), flipped = SWIZZLE ? (byte >> 3) & (SWIZZLE - 16) : 0;
        if (row < m && column < n)
            out[column * m + row] = tile[(byte ^ flipped) / sizeof(T)];
    }
}
