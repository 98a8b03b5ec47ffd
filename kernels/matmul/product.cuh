// A batch of matrix products, as a Problem of gemm/problem.cuh.
#pragma once

// Where 64 does not divide BN, the last box across a tile is narrower, and has its own descriptor.
struct Boxes {
    const CUtensorMap *whole, *narrow;
};

struct Product {
    const CUtensorMap &a;
    Boxes b, out;
    int batches, rows, columns, steps;
    Output output;

    struct TileLoader {
        const CUtensorMap &a;
        Boxes b;
        Tile tile;
        int depth;

        DEVICE void load_a(Shared to, Slice slice, Shared barrier) const {
            tma_load(to, a, {depth, tile.row + slice.first, tile.batch}, barrier, slice.blocks);
        }

        DEVICE void load_b(Shared to, Slice slice, Shared barrier) const {
            if constexpr (B_IS_K_MAJOR) {
                int3 at = {depth, tile.column + slice.first, tile.batch};
                tma_load(to, *b.whole, at, barrier, slice.blocks);
            } else {
#pragma unroll
                for (int box = 0; box < BOXES_ACROSS; box++) {
                    int3 at = {tile.column + 64 * box, depth + slice.first, tile.batch};
                    const CUtensorMap &map = box < BN / 64 ? *b.whole : *b.narrow;
                    tma_load(to + box * BOX_BYTES, map, at, barrier, slice.blocks);
                }
            }
        }

        DEVICE void advance() { depth += BK; }
    };

    DEVICE TileLoader loader(Tile tile, int step) const { return {a, b, tile, step * BK}; }

    DEVICE void prefetch_descriptors() const {
        prefetch(a);
        prefetch(*b.whole);
        if (BN % 64 && !B_IS_K_MAJOR)
            prefetch(*b.narrow);
        if (HAS_ALIGNED_OUTPUT)
            prefetch(*out.whole);
    }

    DEVICE void store(Shared from, Tile to, bool is_narrow) const {
        tma_store(from, is_narrow ? *out.narrow : *out.whole, {to.column, to.row, to.batch});
    }
};
