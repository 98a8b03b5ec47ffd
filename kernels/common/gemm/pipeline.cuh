// The warp-specialised main loop. Two producer threads fill a circular buffer of stages in shared
// memory by TMA, one with a and one with b. The consumer warpgroups multiply the full stages.
#pragma once

#include "problem.cuh"

DEVICE int first_row_of_warp() { return warp() / 4 * M_BLOCKS * 64 + warp() % 4 * 16; }

constexpr int BOXES_ACROSS = (BN + 63) / 64;
constexpr int BOX_BYTES = 64 * 128;  // one k step of 64 rows of a, or of 64 columns of b
constexpr int STAGE_BYTES = BM * 128 + (B_IS_K_MAJOR ? BN * 128 : BOXES_ACROSS * BOX_BYTES);

DEVICE constexpr int stages_in(int bytes) { return bytes / (STAGE_BYTES + 16); }  // with barriers

DEVICE bool is_producer() { return warp() / 2 == CONSUMER_WARPS / 2 && elect_one(); }

DEVICE Shared shared_memory() {
    extern __shared__ __align__(1024) char memory[];  // the swizzle repeats every 1,024 bytes
    return __cvta_generic_to_shared(memory);
}

// TMA multicast. Blocks of a cluster with the same y and z need the same columns of b, and those
// with the same x and z the same rows of a. Each loads one slice of a shared box for all of them.
struct Slice {
    int first;        // the slice's first row in the box
    uint16_t blocks;  // the multicast mask, as tma_load takes it
};

// The pipeline lies at the start of shared memory, and has as many stages as fit `Budget` bytes.
template <int Budget> class Pipeline {
    static constexpr int STAGES = stages_in(Budget);
    bool loads_a = warp() == CONSUMER_WARPS;
    int rows, stage = 0;
    uint32_t parity = 0;
    Slice a_slice, b_slice;
    bool releases;    // whether this thread tells a block of the cluster that a stage is empty
    Shared released;  // the first such barrier of that block

    DEVICE Shared a() const { return shared_memory() + stage * STAGE_BYTES; }
    DEVICE Shared b() const { return a() + BM * 128; }
    DEVICE Shared full(int which) const { return shared_memory() + BYTES + 16 * which; }
    DEVICE Shared empty(int which) const { return full(which) + 8; }

    DEVICE void advance() {
        if (++stage == STAGES)
            stage = 0, parity ^= 1;
    }

    DEVICE void release(int which) const {
        if (releases)
            mbarrier_arrive_remote(released + 16 * which);
    }

    DEVICE void start_wgmmas(Accumulator &sums, int m_block, bool accumulates) const {
        uint64_t left = smem_descriptor(a() + m_block * BOX_BYTES), right = smem_descriptor(b());
        constexpr int b_bytes = B_IS_K_MAJOR ? 32 : 16 * 128;
#pragma unroll
        for (int part = 0; part < 4; part++)
            wgmma(sums, left + part * 32 / 16, right + part * b_bytes / 16, accumulates || part);
    }

public:
    static constexpr int BYTES = Budget - 16 * STAGES;  // up to the barriers

    // All threads of the cluster must construct it together. The cluster's x and y are each 1, 2 or
    // 4.
    DEVICE Pipeline(int rows) : rows(rows) {
        int3 shape = cluster_shape(), own = block_in_cluster();
        int peers = shape.x + shape.y - 1;
        if (threadIdx.x < STAGES) {
            mbarrier_init(full(threadIdx.x), 2);
            mbarrier_init(empty(threadIdx.x), CONSUMER_GROUPS * peers);
            fence_mbarrier_init();
        }
        int same_rows = 0, same_columns = (1 << shape.x) - 1 << rank_of({0, own.y, own.z});
#pragma unroll
        for (int y = 0; y < 4; y++)
            same_rows |= y < shape.y ? 1 << rank_of({own.x, y, own.z}) : 0;
        a_slice = {own.y * BM >> shape.y / 2, uint16_t(shape.y > 1 ? same_rows : 0)};
        int b_rows = B_IS_K_MAJOR ? BN : BK;
        b_slice = {own.x * b_rows >> shape.x / 2, uint16_t(shape.x > 1 ? same_columns : 0)};
        // For each peer block, one thread of each consumer warpgroup releases the stages.
        int peer = 4 * lane() + warp() % 4;
        int3 place = peer < shape.x ? int3{peer, own.y, own.z}
                                       : int3{own.x, own.y ^ (peer - shape.x + 1), own.z};
        releases = peer < peers;
        released = map_to_block(empty(0), rank_of(releases ? place : own));
        __syncthreads();
        if (peers > 1) {
            cluster_arrive();
            cluster_wait();
        }
    }

    // The producers' loop. With small tiles it limits the speed, so each case gets a loop of its
    // own with no branch inside.
    template <class TileLoader> DEVICE void produce(TileLoader loader, int steps) {
        auto load_a = [&](Slice own) { loader.load_a(a() + 128 * own.first, own, full(stage)); };
        auto load_b = [&](Slice own) { loader.load_b(b() + 128 * own.first, own, full(stage)); };
        auto repeat = [&](auto load, Slice slice, int bytes) {
#pragma unroll 1
            for (int step = 0; step < steps; step++, loader.advance(), advance()) {
                mbarrier_wait(empty(stage), parity ^ 1);
                mbarrier_expect_tx(full(stage), bytes);
                load(slice);
            }
        };
        if (loads_a)
            a_slice.blocks ? repeat(load_a, a_slice, rows * 128)
                           : repeat(load_a, Slice{}, rows * 128);
        else
            b_slice.blocks ? repeat(load_b, b_slice, BN * 128) : repeat(load_b, Slice{}, BN * 128);
    }

    // A block must not exit while its peers may still arrive at its barriers.
    DEVICE void drain() {
#pragma unroll 1
        for (int i = 0; (a_slice.blocks || b_slice.blocks) && i < STAGES; i++, advance())
            mbarrier_wait(empty(stage), parity ^ 1);
    }

    // The consumers' loop, of at least one step. It calls the two functions while a wgmma is in
    // flight.
    template <class Each, class Last>
    DEVICE void consume(Accumulator (&sums)[M_BLOCKS], int steps, Each in_each_step,
                        Last at_the_end) {
        int first_m_block = warp() / 4 * M_BLOCKS;
        if constexpr (sizeof(Element) == 1) {
            // Tensor cores keep only about 14 bits of a float8 sum, so each step is added here.
#pragma unroll
            for (int i = 0; i < M_BLOCKS * BN / 2; i++)
                sums[i / (BN / 2)][i % (BN / 2)] = 0;
#pragma unroll 1
            for (int step = 0; step < steps; step++, advance()) {
                mbarrier_wait(full(stage), parity);
#pragma unroll
                for (int m_block = 0; m_block < M_BLOCKS; m_block++) {
                    Accumulator part;
                    wgmma_fence();
                    start_wgmmas(part, first_m_block + m_block, false);
                    wgmma_commit();
                    if (m_block == 0)
                        in_each_step();
                    wgmma_wait<0>();
                    fence_registers(part);
                    if (m_block == M_BLOCKS - 1)
                        release(stage);
#pragma unroll
                    for (int i = 0; i < BN / 2; i++)
                        sums[m_block][i] += part[i];
                }
            }
            at_the_end();
        } else {
            int step = 0, previous = 0;
#pragma unroll 1
            do {
                mbarrier_wait(full(stage), parity);
                wgmma_fence();
#pragma unroll
                for (int m_block = 0; m_block < M_BLOCKS; m_block++)
                    start_wgmmas(sums[m_block], first_m_block + m_block, step > 0);
                wgmma_commit();
                wgmma_wait<1>();
                if (step > 0)
                    release(previous);
                in_each_step();
                previous = stage;
                advance();
            } while (++step < steps);
            at_the_end();
            wgmma_wait<0>();
            release(previous);
#pragma unroll
            for (int m_block = 0; m_block < M_BLOCKS; m_block++)
                fence_registers(sums[m_block]);
        }
    }
};
