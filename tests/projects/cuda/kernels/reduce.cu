#include <cstdint>
#include <cuda_runtime.h>
#include <cuda/std/type_traits>

namespace reductions {

// Each block leaves the sum of its share of `in`.
template <typename T, int BLOCK>
__global__ void __launch_bounds__(BLOCK) sum(const T *in, T *sums, int count) {
    static_assert(cuda::std::is_floating_point<T>::value, "it sums floats");
    __shared__ T partial[BLOCK];
    T own = 0;
    for (std::int64_t i = blockIdx.x * BLOCK + threadIdx.x; i < count; i += gridDim.x * BLOCK)
        own += in[i];
    partial[threadIdx.x] = own;
    for (int half = BLOCK / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half)
            partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    if (threadIdx.x == 0)
        sums[blockIdx.x] = partial[0];
}

}
