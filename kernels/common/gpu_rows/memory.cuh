// Loads and copies that CUDA C++ has no light header for.
#pragma once

// With this, a launch may start while the one before it still runs. No tensor is touched before it.
__device__ inline void await_earlier_launches() {
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
}

// The compiler may move a plain load of a constant tensor up, before that wait.
template <class T> __device__ T loaded(const T *from) { return __ldca(from); }

// For what is read once, and so should leave L1 to the weights.
__device__ inline uint4 streamed(const void *from) {
    uint4 bits;
    asm volatile("ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w) : "l"(from));
    return bits;
}

// One element of a vector. A cast would take two instructions for every second bfloat16.
template <class T> __device__ float widened(const uint4 &bits, int i) {
    return float(reinterpret_cast<const T *>(&bits)[i]);
}

#ifdef __CUDA_BF16_TYPES_EXIST__
template <> __device__ inline float widened<__nv_bfloat16>(const uint4 &bits, int i) {
    const uint32_t pair = (&bits.x)[i / 2];
    return __uint_as_float(i % 2 ? pair & 0xffff0000 : pair << 16);
}
#endif

// The vector of what `element` returns for each place in it.
template <class T, class Element> __device__ uint4 narrowed(Element element) {
    alignas(16) T made[16 / sizeof(T)];
#pragma unroll
    for (int i = 0; i < 16 / sizeof(T); i++)
        made[i] = T(element(i));
    return reinterpret_cast<uint4 &>(made);
}

template <class T> __device__ T *shared_memory() {
    extern __shared__ __align__(16) char memory[];
    return reinterpret_cast<T *>(memory);
}

__device__ inline void start_copy(uint4 *shared, const void *from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 ::"r"(uint32_t(__cvta_generic_to_shared(shared))), "l"(from) : "memory");
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Until only this thread's last few commits are under way.
template <int Left> __device__ void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(Left) : "memory");
}
