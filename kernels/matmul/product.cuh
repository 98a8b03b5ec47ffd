// A batch of matrix products, as a Problem of gemm/problem.cuh.
#pragma once

#include "leading_axes.cuh"

// Where 64 does not divide BN, the last box across a tile is narrower, and has its own descriptor.
struct Boxes {
    const CUtensorMap *whole, *narrow;
};

// The descriptors have three leading axes, with a stride of 0 where an operand is broadcast.
struct Product {
    const CUtensorMap &a;
    Boxes b, out;
    int batches, rows, columns, steps;
    Output output;
    LeadingSizes sizes;
    LeadingStrides out_strides;

    struct TileLoader {
        const CUtensorMap &a;
        Boxes b;
        Tile tile;
        int3 position;  // on the leading axes
        int depth;

        DEVICE void load_a(Shared to, Slice slice, Shared barrier) const {
            tma_load(to, a, {depth, tile.row + slice.first}, position, barrier, slice.blocks);
        }

        DEVICE void load_b(Shared to, Slice slice, Shared barrier) const {
            if constexpr (B_IS_K_MAJOR) {
                int2 at = {depth, tile.column + slice.first};
                tma_load(to, *b.whole, at, position, barrier, slice.blocks);
            } else {
#pragma unroll
                for (int box = 0; box < BOXES_ACROSS; box++) {
                    int2 at = {tile.column + 64 * box, depth + slice.first};
                    const CUtensorMap &map = box < BN / 64 ? *b.whole : *b.narrow;
                    tma_load(to + box * BOX_BYTES, map, at, position, barrier, slice.blocks);
                }
            }
        }

        DEVICE void advance() { depth += BK; }
    };

    DEVICE TileLoader loader(Tile tile, int step) const {
        return {a, b, tile, sizes.position(tile.batch), step * BK};
    }

    DEVICE Result *matrix(int batch) const {
        return output.values + out_strides.offset(sizes.position(batch));
    }

    DEVICE void prefetch_descriptors() const {
        prefetch(a);
        prefetch(*b.whole);
        if (BN % 64 && !B_IS_K_MAJOR)
            prefetch(*b.narrow);
        if (HAS_ALIGNED_OUTPUT)
            prefetch(*out.whole);
    }

    DEVICE void store(Shared from, Tile to, bool is_narrow) const {
        tma_store(from, is_narrow ? *out.narrow : *out.whole, {to.column, to.row},
                  sizes.position(to.batch));
    }
};
