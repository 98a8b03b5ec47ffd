// The shared memory and barriers through which the producer feeds the consumers.
#pragma once

// A head group is the queries of one head or, with no mask, of all heads that share their keys. Its
// rows are those of its heads in turn. Where they are evenly spaced in memory, the descriptors have
// them all on the row axis. Otherwise each head is padded to 2^head_shift rows, so that a tile is a
// box of whole heads.
struct Problem {
    const CUtensorMap &q, &k, &v, &out;  // with the axes [batch, head group, head, row, d]
    int *tile_counter;    // the queue: counts the work tiles that blocks took after their first
    float *parts;  // for each row and split: D sums, the highest score, and the softmax sum
    float scale;   // includes log2(e), since the softmax uses exp2
    int causal, head_groups, rows, lk, splits;
    unsigned groups_in_batch, groups_sharing_keys;
    int head_shift;  // 31 if all rows are on the row axis

    DEVICE int head_of(int row) const { return row >> head_shift; }
    DEVICE int row_in_head(int row) const { return row - (head_of(row) << head_shift); }
};
constexpr int PART_FLOATS = D + 2;

// BM rows of a head group, and the keys at which their first and last step start. A head group of
// -1 tells the consumers to exit.
struct WorkTile {
    int head_group, row, first_key, last_key, split;
    int batch, group_in_batch;  // the head group's coordinates
};
static_assert(sizeof(WorkTile) <= 32);

// Tiles lie in boxes of 64 columns, whose rows are 128 swizzled bytes.
constexpr int QUERY_BYTES = BM * D * 2, KEY_BYTES = BN * D * 2;
constexpr int TILE_BYTES = 2 * QUERY_BYTES + 2 * STAGES * KEY_BYTES;

DEVICE Shared shared_memory() {
    extern __shared__ __align__(1024) char memory[];
    return __cvta_generic_to_shared(memory);
}

DEVICE WorkTile &work_in(int slot) {
    return at<WorkTile>(shared_memory() + TILE_BYTES + 384 + 32 * slot);
}

DEVICE void arrive(Shared barrier) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// One thread's position in a circular buffer of tiles. The producer fills a slot, and every
// consumer warp releases it.
template <int NUMBER, int START, int SLOTS, int ROWS> struct Pipeline {
    static_assert(SLOTS <= 8);
    int slot = 0, parity = 0;

    static DEVICE Shared tile(int slot) { return shared_memory() + START + slot * ROWS * D * 2; }
    static DEVICE Shared full(int slot) {
        return shared_memory() + TILE_BYTES + 128 * NUMBER + 8 * slot;
    }
    static DEVICE Shared empty(int slot) { return full(slot) + 64; }

    static DEVICE void init() {
        for (int slot = 0; slot < SLOTS; slot++)
            mbarrier_init(full(slot), 1), mbarrier_init(empty(slot), 4 * WARPGROUPS);
    }

    DEVICE void wait_full() const { mbarrier_wait(full(slot), parity); }
    DEVICE void wait_empty() const { mbarrier_wait(empty(slot), parity ^ 1); }

    DEVICE void advance() {
        if (++slot == SLOTS)
            slot = 0, parity ^= 1;
    }

    DEVICE void fill(const CUtensorMap &map, int row, int3 outer) {
        mbarrier_expect_tx(full(slot), ROWS * D * 2);
        for (int column = 0; column < D; column += 64)
            tma_load(tile(slot) + column * ROWS * 2, map, {column, row}, outer, full(slot), 0);
        advance();
    }

    DEVICE void release() {
        if (lane() == 0)
            arrive(empty(slot));
        advance();
    }
};

using QueryPipeline = Pipeline<0, 0, 2, BM>;
using KeyPipeline = Pipeline<1, 2 * QUERY_BYTES, STAGES, BN>;
using ValuePipeline = Pipeline<2, 2 * QUERY_BYTES + STAGES * KEY_BYTES, STAGES, BN>;
