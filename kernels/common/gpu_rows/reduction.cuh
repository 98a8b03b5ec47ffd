// Joins a value from each thread that shares a row: within a warp, a block, and then a cluster.
#pragma once

struct Sum {
    __device__ float neutral() const { return 0; }
    __device__ float operator()(float a, float b) const { return a + b; }
};

struct Maximum {
    __device__ float neutral() const { return -__int_as_float(0x7f800000); }
    __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

#if __CUDA_ARCH__ >= 900
__device__ inline unsigned cluster_size() { return __clusterSizeInBlocks(); }
__device__ inline unsigned cluster_rank() { return __clusterRelativeBlockRank(); }
__device__ inline unsigned cluster_number() { return __clusterIdx().x; }
#else
__device__ inline unsigned cluster_size() { return 1; }
__device__ inline unsigned cluster_rank() { return 0; }
__device__ inline unsigned cluster_number() { return blockIdx.x; }
#endif

class RowReduction {
    static constexpr int ROUNDS = 2;  // each has its own memory, which saves a barrier
    struct Mailbox {
        uint64_t barrier;
        float of_warps[32], of_blocks[16];
    };
    int round = 0;

    static __device__ Mailbox &mailbox(int round) {
        __shared__ Mailbox all[ROUNDS];
        return all[round];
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

    // Each block sends its value to all. A barrier of the cluster would empty L1 every time.
    template <class Join> __device__ float across_cluster(Join join, float value, Mailbox &box) {
        if (round == 1)
            asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
        if (threadIdx.x < cluster_size())
            asm volatile("{ .reg .b32 slot, barrier;\n"
                         "mapa.shared::cluster.u32 slot, %0, %2;\n"
                         "mapa.shared::cluster.u32 barrier, %1, %2;\n"
                         "st.async.shared::cluster.mbarrier::complete_tx::bytes.f32"
                         " [slot], %3, [barrier]; }" ::"r"(address(box.of_blocks + cluster_rank())),
                         "r"(address(&box.barrier)), "r"(threadIdx.x), "f"(value)
                         : "memory");
        asm volatile("{ .reg .pred done;\n"
                     "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], 0;\n"
                     "@!done bra again; }" ::"r"(address(&box.barrier))
                     : "memory");
        const int lane = threadIdx.x % 16;
        return across_lanes(join, lane < cluster_size() ? box.of_blocks[lane] : join.neutral(), 16);
    }

public:
    __device__ void prepare() {
#if __CUDA_ARCH__ >= 900
        if (cluster_size() == 1)
            return;
        if (threadIdx.x < ROUNDS) {
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\n"
                         "mbarrier.arrive.expect_tx.relaxed.cta.shared::cta.b64 _, [%0], %1;\n"
                         "fence.mbarrier_init.release.cluster;"
                         ::"r"(address(&mailbox(threadIdx.x).barrier)), "r"(4 * cluster_size())
                         : "memory");
        }
        __syncwarp();
        asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
#endif
    }

    template <class Join> __device__ float across_row(Join join, float value) {
        value = across_lanes(join, value, blockDim.x);
        if (blockDim.x <= 32)
            return value;
        Mailbox &box = mailbox(round++);
        const int lane = threadIdx.x % 32;
        if (lane == 0)
            box.of_warps[threadIdx.x / 32] = value;
        __syncthreads();
        value = lane < blockDim.x / 32 ? box.of_warps[lane] : join.neutral();
        value = across_lanes(join, value, 32);
#if __CUDA_ARCH__ >= 900
        if (cluster_size() > 1)
            value = across_cluster(join, value, box);
#endif
        return value;
    }
};
