// Wrappers for loads and copies that CUDA C++ offers only in headers that are slow to compile.
#pragma once

// Programmatic dependent launch: this kernel may start while the previous one still runs, and must
// call this before it touches global memory.
__device__ inline void grid_dependency_wait() {
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
}

// The compiler may move a plain load of a const __restrict__ tensor above that wait, but not this.
template <class T> __device__ T load_cached(const T *from) { return __ldca(from); }

// For data that is read once. It bypasses L1, which stays free for the weights.
__device__ inline uint4 load_streaming(const void *from) {
    uint4 bits;
    asm volatile("ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w) : "l"(from));
    return bits;
}

// One element of a vector. A cast would take two instructions for every second bfloat16.
template <class T> __device__ float to_float(const uint4 &bits, int i) {
    return float(reinterpret_cast<const T *>(&bits)[i]);
}

#ifdef __CUDA_BF16_TYPES_EXIST__
template <> __device__ inline float to_float<__nv_bfloat16>(const uint4 &bits, int i) {
    const uint32_t pair = (&bits.x)[i / 2];
    return __uint_as_float(i % 2 ? pair & 0xffff0000 : pair << 16);
}
#endif

// Packs element(0), element(1), ... into one 16-byte vector of T.
template <class T, class Element> __device__ uint4 from_floats(Element element) {
    alignas(16) T elements[16 / sizeof(T)];
#pragma unroll
    for (int i = 0; i < 16 / sizeof(T); i++)
        elements[i] = T(element(i));
    return reinterpret_cast<uint4 &>(elements);
}

template <class T> __device__ T *shared_memory() {
    extern __shared__ __align__(16) char memory[];
    return reinterpret_cast<T *>(memory);
}

__device__ inline void cp_async(uint4 *shared, const void *from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 ::"r"(uint32_t(__cvta_generic_to_shared(shared))), "l"(from) : "memory");
}

__device__ inline void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most `Pending` of this thread's committed groups are in flight.
template <int Pending> __device__ void cp_async_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}
