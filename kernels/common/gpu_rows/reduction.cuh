// Joins a value from each thread that shares a row: within a warp, a block, and then a cluster.
#pragma once

struct Itself {
    __device__ float operator()(float value) const { return value; }
};

struct Sum {
    __device__ float neutral() const { return 0; }
    __device__ float operator()(float a, float b) const { return a + b; }
};

struct Maximum {
    __device__ float neutral() const { return -__int_as_float(0x7f800000); }
    __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

class RowReduction {
    static constexpr int MOST_PARTS = 16;  // warps of a block, and blocks of a cluster
    struct Mailbox {
        uint64_t barrier;
        float of_warps[MOST_PARTS], of_blocks[MOST_PARTS];
    };
    int blocks = __clusterSizeInBlocks();
    unsigned round = 0;

    // Rounds take turns with two, which saves a barrier in each.
    static __device__ Mailbox &mailbox(unsigned round) {
        __shared__ Mailbox both[2];
        return both[round % 2];
    }

    static __device__ uint32_t address(const void *shared) {
        return __cvta_generic_to_shared(shared);
    }

    template <class Join> static __device__ float across_lanes(Join join, float value, int lanes) {
#pragma unroll
        for (int step = 16; step; step /= 2)
            if (step < lanes)
                value = join(value, __shfl_xor_sync(~0u, value, step));
        return value;
    }

    template <class Join> static __device__ float of_all(Join join, float *parts, int count) {
        const int own = threadIdx.x % MOST_PARTS;
        return across_lanes(join, own < count ? parts[own] : join.neutral(), MOST_PARTS);
    }

    // Each block sends its value to all. A barrier of the cluster would wait for the loads.
    __device__ void exchange(float value, Mailbox &box) const {
        const uint32_t barrier = address(&box.barrier);
        if (threadIdx.x == 0)
            asm volatile("mbarrier.arrive.expect_tx.relaxed.cta.shared::cta.b64 _, [%0], %1;"
                         ::"r"(barrier), "r"(4 * blocks) : "memory");
        if (threadIdx.x < blocks)
            asm volatile("{ .reg .b32 slot, barrier;\n"
                         "mapa.shared::cluster.u32 slot, %0, %2;\n"
                         "mapa.shared::cluster.u32 barrier, %1, %2;\n"
                         "st.async.shared::cluster.mbarrier::complete_tx::bytes.f32"
                         " [slot], %3, [barrier]; }"
                         ::"r"(address(box.of_blocks + __clusterRelativeBlockRank())),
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
                         ::"r"(address(&mailbox(threadIdx.x).barrier)) : "memory");
        __syncwarp();
        asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
    }

    // Once, before the first round. By then the first loads are on their way.
    __device__ void await_cluster() const {
        if (blocks > 1)
            asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
    }

    template <class Join> __device__ float across_row(Join join, float value, int lanes) {
        if (lanes <= 32)
            return across_lanes(join, value, lanes);
        value = across_lanes(join, value, 32);
        Mailbox &box = mailbox(round);
        if (threadIdx.x % 32 == 0)
            box.of_warps[threadIdx.x / 32] = value;
        __syncthreads();
        value = of_all(join, box.of_warps, lanes / 32);
        if (blocks > 1) {
            exchange(value, box);
            value = of_all(join, box.of_blocks, blocks);
        }
        round++;
        return value;
    }
};
