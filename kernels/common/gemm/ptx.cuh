// The instructions of sm_90a that CUDA C++ has no light header for.
#pragma once

#define DEVICE __device__ __forceinline__

using Shared = uint32_t;  // an address in shared memory

// ---- Threads, clusters and launches

DEVICE int lane() { return threadIdx.x % 32; }

// The shuffle tells the compiler that all lanes agree, so it may use uniform registers.
DEVICE int warp() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// True in one lane of the warp, and always in the same.
DEVICE bool is_elected() {
    uint32_t result;
    asm volatile("{ .reg .pred p; elect.sync _|p, ~0; selp.b32 %0, 1, 0, p; }" : "=r"(result));
    return result;
}

DEVICE int3 as_signed(dim3 v) { return {int(v.x), int(v.y), int(v.z)}; }
DEVICE int3 cluster_shape() { return as_signed(__clusterDim()); }
DEVICE int3 place_in_cluster() { return as_signed(__clusterRelativeBlockIdx()); }

DEVICE int rank_of(int3 place) {
    return place.x + cluster_shape().x * (place.y + cluster_shape().y * place.z);
}

DEVICE int multiprocessors() {
    int count;
    asm("mov.u32 %0, %%nsmid;" : "=r"(count));
    return count;
}

// The halves of a barrier for all threads of the cluster. It publishes no writes but new barriers.
DEVICE void arrive_at_cluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEVICE void await_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

template <int Threads> DEVICE void sync_first_threads() {
    asm volatile("bar.sync 1, %0;" ::"n"(Threads) : "memory");
}

// With this, a launch may start while the one before it still runs. No tensor is touched before it.
DEVICE void await_earlier_launches() {
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
}

template <int Count> DEVICE void lower_registers_to() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count> DEVICE void raise_registers_to() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// ---- Shared memory

// The same place in another block of the cluster.
DEVICE Shared in_block(Shared own, int rank) {
    Shared theirs;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(theirs) : "r"(own), "r"(rank));
    return theirs;
}

template <class Value> DEVICE Value &at(Shared address) {
    return *static_cast<Value *>(__cvta_shared_to_generic(address));
}

// Four 8 x 8 matrices of 16-bit numbers. Each lane gives the address of one of the 32 rows.
DEVICE void store_matrices_if(bool condition, Shared row, const uint32_t *pairs) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0;"
                 "  @p stmatrix.sync.aligned.m8n8.x4.shared.b16 [%1], {%2, %3, %4, %5}; }"
                 ::"r"(int(condition)), "r"(row), "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]),
                 "r"(pairs[3]) : "memory");
}

// ---- Barriers. A phase ends when all have arrived, and all expected bytes have landed.

DEVICE void init_barrier(Shared barrier, int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

DEVICE void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

DEVICE void arrive_in_cluster(Shared barrier) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

DEVICE void arrive_and_expect(Shared barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                 ::"r"(barrier), "r"(bytes) : "memory");
}

DEVICE void await_phase(Shared barrier, uint32_t parity) {
    asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1;"
                 "  @!p bra again; }" ::"r"(barrier), "r"(parity) : "memory");
}

// ---- The copy engine (TMA). Coordinates go innermost first.

DEVICE void prefetch(const CUtensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// `blocks` has a bit for each block of the cluster that gets the box, or is 0 for this block alone.
// The box lands at the same place in each, and counts on each one's barrier.
DEVICE void load_box(Shared to, const CUtensorMap &map, int3 at, Shared barrier, uint16_t blocks) {
    if (blocks)
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;"
                     ::"r"(to), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(barrier),
                     "h"(blocks) : "memory");
    else
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3, %4}], [%5];"
                     ::"r"(to), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(barrier)
                     : "memory");
}

// One pixel of each of a run of windows: `first` is the first one's corner, `tap` the offset in it.
DEVICE void load_pixels(Shared to, const CUtensorMap &map, int4 first, int2 tap, Shared barrier) {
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

DEVICE void show_to_copy_engine() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void store_box(Shared from, const CUtensorMap &map, int3 at) {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {%2, %3, %4}], [%0];"
                 "cp.async.bulk.commit_group;"
                 ::"r"(from), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z) : "memory");
}

// Until all but this thread's last few stores have read their shared memory.
template <int Left> DEVICE void await_stores() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Left) : "memory");
}

// ---- Tensor cores (wgmma), which a group of four warps drives

DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Left> DEVICE void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Left) : "memory");
}

// Keeps the compiler from reading these before the wait that precedes this.
template <int Count> DEVICE void pin(float (&values)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; i++)
        asm volatile("" : "+f"(values[i])::"memory");
}

// An operand in rows of 128 swizzled bytes: 1 KiB from one group of 8 rows to the next, and, where
// the rows run along n, 8 KiB from one box of 64 columns to the next.
DEVICE uint64_t operand_at(Shared start) {
    constexpr uint64_t layout = 1ull << 62 | uint64_t(1024 >> 4) << 32 | (8192 >> 4) << 16;
    return layout | (start & 0x3FFFF) >> 4;
}
