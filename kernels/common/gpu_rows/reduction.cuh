// Reduces one value from each thread that shares a row: within a warp, a block, and then a cluster.
#pragma once

struct Identity {
    __device__ float operator()(float value) const { return value; }
};

struct Sum {
    __device__ float identity() const { return 0; }
    __device__ float operator()(float a, float b) const { return a + b; }
};

struct Maximum {
    __device__ float identity() const { return -__int_as_float(0x7f800000); }
    __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

class RowReduction {
    static constexpr int MAX_PARTS = 16;  // warps of a block, and blocks of a cluster
    struct Partials {
        uint64_t barrier;
        float of_warps[MAX_PARTS], of_blocks[MAX_PARTS];
    };
    int blocks = __clusterSizeInBlocks();
    unsigned round = 0;

    // Double buffering, which saves a barrier in each round.
    static __device__ Partials &buffer(unsigned round) {
        __shared__ Partials both[2];
        return both[round % 2];
    }

    static __device__ uint32_t address(const void *shared) {
        return __cvta_generic_to_shared(shared);
    }

    template <class Op> static __device__ float warp_reduce(Op op, float value, int lanes) {
#pragma unroll
        for (int step = 16; step; step /= 2)
            if (step < lanes)
                value = op(value, __shfl_xor_sync(~0u, value, step));
        return value;
    }

    template <class Op> static __device__ float reduce_partials(Op op, float *parts, int count) {
        const int own = threadIdx.x % MAX_PARTS;
        return warp_reduce(op, own < count ? parts[own] : op.identity(), MAX_PARTS);
    }

    // Each block sends its value to all others. A cluster barrier would also wait for pending
    // loads.
    __device__ void exchange(float value, Partials &partials) const {
        const uint32_t barrier = address(&partials.barrier);
        if (threadIdx.x == 0)
            asm volatile("mbarrier.arrive.expect_tx.relaxed.cta.shared::cta.b64 _, [%0], %1;"
                         ::"r"(barrier), "r"(4 * blocks) : "memory");
        if (threadIdx.x < blocks)
            asm volatile("{ .reg .b32 slot, barrier;\n"
                         "mapa.shared::cluster.u32 slot, %0, %2;\n"
                         "mapa.shared::cluster.u32 barrier, %1, %2;\n"
                         "st.async.shared::cluster.mbarrier::complete_tx::bytes.f32"
                         " [slot], %3, [barrier]; }"
                         ::"r"(address(partials.of_blocks + __clusterRelativeBlockRank())),
                         "r"(barrier), "r"(threadIdx.x), "f"(value) : "memory");
        asm volatile("{ .reg .pred done;\n"
                     "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                     "@!done bra again; }" ::"r"(barrier), "r"(round / 2 % 2) : "memory");
    }

public:
    __device__ RowReduction() {
        if (blocks == 1)
            return;
        if (threadIdx.x < 2)
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\n"
                         "fence.mbarrier_init.release.cluster;"
                         ::"r"(address(&buffer(threadIdx.x).barrier)) : "memory");
        __syncwarp();
        asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
    }

    // Call it once before the first reduction, after the first loads have been issued.
    __device__ void cluster_wait() const {
        if (blocks > 1)
            asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
    }

    template <class Op> __device__ float row_reduce(Op op, float value, int lanes) {
        if (lanes <= 32)
            return warp_reduce(op, value, lanes);
        value = warp_reduce(op, value, 32);
        Partials &partials = buffer(round);
        if (threadIdx.x % 32 == 0)
            partials.of_warps[threadIdx.x / 32] = value;
        __syncthreads();
        value = reduce_partials(op, partials.of_warps, lanes / 32);
        if (blocks > 1) {
            exchange(value, partials);
            value = reduce_partials(op, partials.of_blocks, blocks);
        }
        round++;
        return value;
    }
};
