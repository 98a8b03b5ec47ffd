// A ring of stages in shared memory. Two threads fill them through the copy engine, one with a and
// one with b, while the summing warps multiply those that are full.
#pragma once

#include "problem.cuh"

DEVICE int first_row_of_warp() { return warp() / 4 * SLABS * 64 + warp() % 4 * 16; }

constexpr int BOXES_ACROSS = (BN + 63) / 64;
constexpr int BOX_BYTES = 64 * 128;  // a step of 64 rows of a, or of 64 columns of b
constexpr int STAGE_BYTES = BM * 128 + (B_RUNS_ALONG_K ? BN * 128 : BOXES_ACROSS * BOX_BYTES);

DEVICE constexpr int stages_in(int bytes) { return bytes / (STAGE_BYTES + 16); }  // with barriers

DEVICE bool is_loader() { return warp() / 2 == SUMMING_WARPS / 2 && is_elected(); }

DEVICE Shared shared_memory() {
    extern __shared__ __align__(1024) char memory[];  // the swizzle repeats every 1,024 bytes
    return __cvta_generic_to_shared(memory);
}

// Blocks of a cluster with the same y and z have the same columns, and those with the same x and z
// the same rows. Each loads a slice of what it has in common with others, for all of them.
struct Slice {
    int first;        // of the box's rows
    uint16_t blocks;  // as load_box takes them
};

// It lies at the start of shared memory, and has as many stages as fit `Room`.
template <int Room> class Ring {
    static constexpr int STAGES = stages_in(Room);
    bool loads_a = warp() == SUMMING_WARPS;
    int rows, stage = 0;
    uint32_t parity = 0;
    Slice of_a, of_b;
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
            arrive_in_cluster(released + 16 * which);
    }

    DEVICE void start_step(Slab &sums, int slab, bool adds) const {
        uint64_t left = operand_at(a() + slab * BOX_BYTES), right = operand_at(b());
        constexpr int b_bytes = B_RUNS_ALONG_K ? 32 : 16 * 128;
#pragma unroll
        for (int part = 0; part < 4; part++)
            start_product(sums, left + part * 32 / 16, right + part * b_bytes / 16, adds || part);
    }

public:
    static constexpr int BYTES = Room - 16 * STAGES;  // up to the barriers

    // All threads of the cluster make it together. Its x and y are 1, 2 or 4 blocks each.
    DEVICE Ring(int rows) : rows(rows) {
        int3 shape = cluster_shape(), own = place_in_cluster();
        int partners = shape.x + shape.y - 1;
        if (threadIdx.x < STAGES) {
            init_barrier(full(threadIdx.x), 2);
            init_barrier(empty(threadIdx.x), SUMMING_GROUPS * partners);
            publish_barriers();
        }
        int beside = 0, above = (1 << shape.x) - 1 << rank_of({0, own.y, own.z});
#pragma unroll
        for (int y = 0; y < 4; y++)
            beside |= y < shape.y ? 1 << rank_of({own.x, y, own.z}) : 0;
        of_a = {own.y * BM >> shape.y / 2, uint16_t(shape.y > 1 ? beside : 0)};
        int b_rows = B_RUNS_ALONG_K ? BN : BK;
        of_b = {own.x * b_rows >> shape.x / 2, uint16_t(shape.x > 1 ? above : 0)};
        // One thread of each summing group releases a stage to each partner.
        int partner = 4 * lane() + warp() % 4;
        int3 place = partner < shape.x ? int3{partner, own.y, own.z}
                                       : int3{own.x, own.y ^ (partner - shape.x + 1), own.z};
        releases = partner < partners;
        released = in_block(empty(0), rank_of(releases ? place : own));
        __syncthreads();
        if (partners > 1) {
            arrive_at_cluster();
            await_cluster();
        }
    }

    // For the loaders. With small tiles their every instruction counts, so each case has its loop.
    template <class Reader> DEVICE void fill(Reader reader, int steps) {
        auto load_a = [&](Slice own) { reader.load_a(a() + 128 * own.first, own, full(stage)); };
        auto load_b = [&](Slice own) { reader.load_b(b() + 128 * own.first, own, full(stage)); };
        auto repeat = [&](auto load, Slice slice, int bytes) {
#pragma unroll 1
            for (int step = 0; step < steps; step++, reader.advance(), advance()) {
                await_phase(empty(stage), parity ^ 1);
                arrive_and_expect(full(stage), bytes);
                load(slice);
            }
        };
        if (loads_a)
            of_a.blocks ? repeat(load_a, of_a, rows * 128) : repeat(load_a, Slice{}, rows * 128);
        else
            of_b.blocks ? repeat(load_b, of_b, BN * 128) : repeat(load_b, Slice{}, BN * 128);
    }

    // A block must not end while its partners may still release a stage.
    DEVICE void drain() {
#pragma unroll 1
        for (int i = 0; (of_a.blocks || of_b.blocks) && i < STAGES; i++, advance())
            await_phase(empty(stage), parity ^ 1);
    }

    // Sums at least one step. It calls the two functions while the tensor cores are at work.
    template <class Each, class Last>
    DEVICE void sum(Slab (&sums)[SLABS], int steps, Each in_each_step, Last at_the_end) {
        int first_slab = warp() / 4 * SLABS;
        if constexpr (sizeof(Element) == 1) {
            // Tensor cores keep only about 14 bits of a float8 sum, so each step is added here.
#pragma unroll
            for (int i = 0; i < SLABS * BN / 2; i++)
                sums[i / (BN / 2)][i % (BN / 2)] = 0;
#pragma unroll 1
            for (int step = 0; step < steps; step++, advance()) {
                await_phase(full(stage), parity);
#pragma unroll
                for (int slab = 0; slab < SLABS; slab++) {
                    Slab part;
                    begin_products();
                    start_step(part, first_slab + slab, false);
                    commit_products();
                    if (slab == 0)
                        in_each_step();
                    await_products<0>();
                    pin(part);
                    if (slab == SLABS - 1)
                        release(stage);
#pragma unroll
                    for (int i = 0; i < BN / 2; i++)
                        sums[slab][i] += part[i];
                }
            }
            at_the_end();
        } else {
            int step = 0, previous = 0;
#pragma unroll 1
            do {
                await_phase(full(stage), parity);
                begin_products();
#pragma unroll
                for (int slab = 0; slab < SLABS; slab++)
                    start_step(sums[slab], first_slab + slab, step > 0);
                commit_products();
                await_products<1>();
                if (step > 0)
                    release(previous);
                in_each_step();
                previous = stage;
                advance();
            } while (++step < steps);
            at_the_end();
            await_products<0>();
            release(previous);
#pragma unroll
            for (int slab = 0; slab < SLABS; slab++)
                pin(sums[slab]);
        }
    }
};
