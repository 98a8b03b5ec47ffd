#include <cuda/ptx>

namespace ptx = cuda::ptx;

// A block copies one tap of up to 32 windows, with a thread for each channel of each.
__global__ void patches(const __grid_constant__ CUtensorMap x, float *out, int pixels, int ho,
                        int wo, int stride, int padding) {
    __shared__ alignas(1024) float tile[32][8];
    __shared__ uint64_t arrival;
    int first = 32 * blockIdx.x;
    if (threadIdx.x == 0 && threadIdx.y == 0) {
        ptx::mbarrier_init(&arrival, 1);
        ptx::fence_proxy_async();
        ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared,
                                       &arrival, blockDim.y * sizeof(tile[0]));
        asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col"
                     ".mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};"
                     ::"r"(uint32_t(__cvta_generic_to_shared(tile))), "l"(&x), "r"(0),
                     "r"(first % wo * stride - padding), "r"(first / wo % ho * stride - padding),
                     "r"(first / wo / ho), "r"(uint32_t(__cvta_generic_to_shared(&arrival))),
                     "h"(uint16_t(blockIdx.y)), "h"(uint16_t(blockIdx.z)) : "memory");
    }
    __syncthreads();
    while (!ptx::mbarrier_try_wait_parity(&arrival, 0))
        continue;
    int64_t tap = blockIdx.z * gridDim.y + blockIdx.y;
    if (int pixel = first + threadIdx.y; pixel < pixels)
        out[(tap * pixels + pixel) * 8 + threadIdx.x] = tile[threadIdx.y][threadIdx.x];
}
