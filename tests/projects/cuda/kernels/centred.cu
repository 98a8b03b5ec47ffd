// Each launch lets the next one start at once, so only the wait keeps them in order.
__device__ int64_t own_index_after_earlier_launches() {
    asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");
    return int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
}

__global__ void add_up(const int64_t *x, int64_t *total, int64_t n) {
    if (int64_t i = own_index_after_earlier_launches(); i < n)
        atomicAdd((unsigned long long *)total, (unsigned long long)x[i]);
}

__global__ void subtract(const int64_t *x, const int64_t *total, int64_t *out, int64_t n) {
    if (int64_t i = own_index_after_earlier_launches(); i < n)
        out[i] = n * x[i] - *total;
}
