// What the loader and the teams share.
#pragma once

// A slab is the queries of one head or, with no mask, of all heads that have the same keys.
struct Problem {
    const CUtensorMap &q, &k, &v, &out;
    int *taken;    // counts the jobs that blocks took after their first
    float *parts;  // for each row and split: D sums, their top score, and their weight
    float scale;   // for powers of two
    int causal, slabs, group, rows, lk, splits;
};
constexpr int PART_FLOATS = D + 2;

// BM rows of a slab, and the first keys of their first and last step. The slab -1 ends a block.
struct Job {
    int slab, row, first_key, last_key, split;
};

// Tiles lie in boxes of 64 columns, whose rows are 128 swizzled bytes.
constexpr int QUERY_BYTES = BM * D * 2, KEY_BYTES = BN * D * 2;
constexpr int TILE_BYTES = 2 * QUERY_BYTES + 2 * STAGES * KEY_BYTES;

DEVICE Shared shared_memory() {
    extern __shared__ __align__(1024) char memory[];
    return __cvta_generic_to_shared(memory);
}

DEVICE Job &job_in(int slot) { return at<Job>(shared_memory() + TILE_BYTES + 384 + 32 * slot); }

DEVICE void arrive(Shared barrier) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// One thread's place in a ring of tiles, which the loader fills and every warp of the teams frees.
template <int NUMBER, int START, int SLOTS, int ROWS> struct Ring {
    static_assert(SLOTS <= 8);
    int slot = 0, parity = 0;

    static DEVICE Shared tile(int slot) { return shared_memory() + START + slot * ROWS * D * 2; }
    static DEVICE Shared full(int slot) {
        return shared_memory() + TILE_BYTES + 128 * NUMBER + 8 * slot;
    }
    static DEVICE Shared empty(int slot) { return full(slot) + 64; }

    static DEVICE void init() {
        for (int slot = 0; slot < SLOTS; slot++)
            init_barrier(full(slot), 1), init_barrier(empty(slot), 4 * TEAMS);
    }

    DEVICE void await_full() const { await_phase(full(slot), parity); }
    DEVICE void await_empty() const { await_phase(empty(slot), parity ^ 1); }

    DEVICE void advance() {
        if (++slot == SLOTS)
            slot = 0, parity ^= 1;
    }

    DEVICE void fill(const CUtensorMap &map, int row, int slab) {
        arrive_and_expect(full(slot), ROWS * D * 2);
        for (int column = 0; column < D; column += 64)
            load_box(tile(slot) + column * ROWS * 2, map, {column, row, slab}, full(slot), 0);
        advance();
    }

    DEVICE void release() {
        if (lane() == 0)
            arrive(empty(slot));
        advance();
    }
};

using QueryRing = Ring<0, 0, 2, BM>;
using KeyRing = Ring<1, 2 * QUERY_BYTES, STAGES, BN>;
using ValueRing = Ring<2, 2 * QUERY_BYTES + STAGES * KEY_BYTES, STAGES, BN>;
