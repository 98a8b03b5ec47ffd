// Wrappers for the sm_90a instructions that CUDA C++ offers only in headers that are slow to
// compile.
#pragma once

#define DEVICE __device__ __forceinline__

using Shared = uint32_t;  // an address in shared memory

// ---- Threads, clusters and launches

DEVICE int lane() { return threadIdx.x % 32; }

// The shuffle tells the compiler that all lanes agree, so it may use uniform registers.
DEVICE int warp() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// True in exactly one lane of the warp, and always in the same one.
DEVICE bool elect_one() {
    uint32_t result;
    asm volatile("{ .reg .pred p; elect.sync _|p, ~0; selp.b32 %0, 1, 0, p; }" : "=r"(result));
    return result;
}

DEVICE int3 as_signed(dim3 v) { return {int(v.x), int(v.y), int(v.z)}; }
DEVICE int3 cluster_shape() { return as_signed(__clusterDim()); }
DEVICE int3 block_in_cluster() { return as_signed(__clusterRelativeBlockIdx()); }

DEVICE int rank_of(int3 place) {
    return place.x + cluster_shape().x * (place.y + cluster_shape().y * place.z);
}

DEVICE int sm_count() {
    int count;
    asm("mov.u32 %0, %%nsmid;" : "=r"(count));
    return count;
}

// The two halves of a cluster-wide barrier. The arrival is relaxed, so it orders no writes except
// those fenced by fence_mbarrier_init.
DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

template <int Threads> DEVICE void sync_first_threads() {
    asm volatile("bar.sync 1, %0;" ::"n"(Threads) : "memory");
}

// Programmatic dependent launch: this kernel may start while the previous one still runs, and must
// call this before it touches global memory.
DEVICE void grid_dependency_wait() {
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
}

template <int Count> DEVICE void lower_registers_to() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count> DEVICE void raise_registers_to() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// ---- Shared memory

// The address of the same shared memory in another block of the cluster.
DEVICE Shared map_to_block(Shared own, int rank) {
    Shared theirs;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(theirs) : "r"(own), "r"(rank));
    return theirs;
}

template <class Value> DEVICE Value &at(Shared address) {
    return *static_cast<Value *>(__cvta_shared_to_generic(address));
}

// Stores four 8 x 8 matrices of 16-bit numbers. Each lane gives the address of one of the 32 rows.
DEVICE void stmatrix_if(bool condition, Shared row, const uint32_t *pairs) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0;"
                 "  @p stmatrix.sync.aligned.m8n8.x4.shared.b16 [%1], {%2, %3, %4, %5}; }"
                 ::"r"(int(condition)), "r"(row), "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]),
                 "r"(pairs[3]) : "memory");
}

// ---- mbarriers. A phase completes when all threads have arrived and all expected bytes are in.

DEVICE void mbarrier_init(Shared barrier, int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

DEVICE void fence_mbarrier_init() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

DEVICE void mbarrier_arrive_remote(Shared barrier) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

DEVICE void mbarrier_expect_tx(Shared barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                 ::"r"(barrier), "r"(bytes) : "memory");
}

DEVICE void mbarrier_wait(Shared barrier, uint32_t parity) {
    asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1;"
                 "  @!p bra again; }" ::"r"(barrier), "r"(parity) : "memory");
}

// ---- TMA (the Tensor Memory Accelerator). Coordinates go innermost first.

DEVICE void prefetch(const CUtensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

DEVICE void tma_load(Shared to, const CUtensorMap &map, int3 at, Shared barrier) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4}], [%5];"
                 ::"r"(to), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(barrier) : "memory");
}

// For five axes. `blocks` is the multicast mask: a bit for each block of the cluster that gets the
// box, or 0 for this block alone. The box goes to the same offset in each, and signals each one's
// barrier.
DEVICE void tma_load(Shared to, const CUtensorMap &map, int2 at, int3 outer, Shared barrier,
                     uint16_t blocks) {
    if (blocks)
        asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     ".multicast::cluster [%0], [%1, {%2, %3, %4, %5, %6}], [%7], %8;"
                     ::"r"(to), "l"(&map), "r"(at.x), "r"(at.y), "r"(outer.x), "r"(outer.y),
                     "r"(outer.z), "r"(barrier), "h"(blocks) : "memory");
    else
        asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];"
                     ::"r"(to), "l"(&map), "r"(at.x), "r"(at.y), "r"(outer.x), "r"(outer.y),
                     "r"(outer.z), "r"(barrier) : "memory");
}

// Loads one pixel from each of consecutive convolution windows. `first` is the corner of the first
// window, and `tap` is the pixel's offset in a window.
DEVICE void tma_load_im2col(Shared to, const CUtensorMap &map, int4 first, int2 tap,
                            Shared barrier) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col"
                 ".mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};"
                 ::"r"(to), "l"(&map), "r"(first.x), "r"(first.y), "r"(first.z), "r"(first.w),
                 "r"(barrier), "h"(uint16_t(tap.x)), "h"(uint16_t(tap.y)) : "memory");
}

DEVICE void copy_in_cluster(Shared to, Shared from, int bytes, Shared barrier) {
    asm volatile("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes"
                 " [%0], [%1], %2, [%3];"
                 ::"r"(to), "r"(from), "r"(bytes), "r"(barrier) : "memory");
}

DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void tma_store(Shared from, const CUtensorMap &map, int3 at) {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {%2, %3, %4}], [%0];"
                 "cp.async.bulk.commit_group;"
                 ::"r"(from), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z) : "memory");
}

DEVICE void tma_store(Shared from, const CUtensorMap &map, int2 at, int3 outer) {
    asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group"
                 " [%1, {%2, %3, %4, %5, %6}], [%0];"
                 "cp.async.bulk.commit_group;"
                 ::"r"(from), "l"(&map), "r"(at.x), "r"(at.y), "r"(outer.x), "r"(outer.y),
                 "r"(outer.z) : "memory");
}

// Waits until at most `Pending` of this thread's stores have yet to read their shared memory.
template <int Pending> DEVICE void tma_store_wait() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

// ---- wgmma, the asynchronous matrix multiply of a warpgroup (four warps)

DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending> DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving reads of these registers above the preceding wgmma_wait.
template <int Count> DEVICE void fence_registers(float (&values)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; i++)
        asm volatile("" : "+f"(values[i])::"memory");
}

// The wgmma descriptor of an operand in rows of 128 swizzled bytes. There is 1 KiB from one group
// of 8 rows to the next and, where the rows run along n, 8 KiB between boxes of 64 columns.
DEVICE uint64_t smem_descriptor(Shared start) {
    constexpr uint64_t layout = 1ull << 62 | uint64_t(1024 >> 4) << 32 | (8192 >> 4) << 16;
    return layout | (start & 0x3FFFF) >> 4;
}
