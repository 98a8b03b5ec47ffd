// For results with fewer tiles than the GPU has multiprocessors. Several blocks of a cluster each
// sum a part of k for one tile, and then add the parts in float32, always in the same order.
// The grid is [tiles down, tiles across, batches * parts], and the parts are the cluster's depth.
// There are 2 to 8, and no more than there are steps.
#pragma once

#include "activation.cuh"
#include "pipeline.cuh"

using SplitRing = Ring<SHARED_BYTES - 16>;

// Each block gets all parts of a share of the tile's rows. In the place of its ring lie first its
// own sums, and then what it gets. The gap after a row keeps neighbouring rows in different banks.
class Exchange {
    static constexpr int MOST_PARTS = 8, ROW_BYTES = 4 * (BN + 8), INBOX = BM * ROW_BYTES;
    static_assert(2 * INBOX + MOST_PARTS * ROW_BYTES <= SplitRing::BYTES);
    static_assert(THREADS % (BN / 4) == 0);
    Shared barrier = shared_memory() + SHARED_BYTES - 16;
    int parts = cluster_shape().z, own = place_in_cluster().z, rows, share;

    DEVICE int rows_of(int part) const { return max(min(rows - part * share, share), 0); }

    DEVICE float4 four_of(int part, int row, int column) const {
        Shared first = shared_memory() + (part == own ? 0 : INBOX) + part * share * ROW_BYTES;
        return at<float4>(first + row * ROW_BYTES + 4 * column);
    }

public:
    DEVICE Exchange(int rows) : rows(rows), share(cdiv(rows, parts)) {
        if (threadIdx.x == 0) {
            init_barrier(barrier, 1);
            arrive_and_expect(barrier, (parts - 1) * rows_of(own) * ROW_BYTES);
        }
    }

    DEVICE void lay_out(const Slab (&sums)[SLABS]) const {
#pragma unroll
        for (int i = 0; i < 2 * SLABS; i++) {
            int row = first_row_of_warp() + i / 2 * 64 + i % 2 * 8 + lane() / 4;
            Shared to = shared_memory() + row * ROW_BYTES + lane() % 4 * 8;
            const float *pairs = sums[i / 2] + i % 2 * 2;
            if (row < rows)
#pragma unroll
                for (int j = 0; j < BN / 8; j++)
                    at<float2>(to + 32 * j) = {pairs[4 * j], pairs[4 * j + 1]};
        }
        show_to_copy_engine();
    }

    DEVICE void send() const {
        if (int part = warp(); part < parts && part != own && rows_of(part) && is_elected()) {
            int3 place = place_in_cluster();
            int rank = rank_of({place.x, place.y, part});
            Shared to = shared_memory() + INBOX + own * share * ROW_BYTES;
            copy_in_cluster(in_block(to, rank), shared_memory() + part * share * ROW_BYTES,
                            rows_of(part) * ROW_BYTES, in_block(barrier, rank));
        }
        __syncwarp();
    }

    // A thread adds up four columns, in some of the block's rows.
    template <class Problem> DEVICE void finish(const Problem &problem, Tile tile) const {
        const Output &output = problem.output;
        int in_tile = threadIdx.x % (BN / 4) * 4, column = tile.column + in_tile;
        int count = column < problem.columns ? rows_of(own) : 0;
        float bias[4] = {};
        if (output.bias && count)
#pragma unroll
            for (int i = 0; i < 4; i++)
                bias[i] = float(output.bias[tile.batch * output.bias_stride + column + i]);
        await_phase(barrier, 0);
        arrive_at_cluster();
#pragma unroll 2
        for (int row = threadIdx.x / (BN / 4); row < count; row += THREADS / (BN / 4)) {
            float sums[4] = {bias[0], bias[1], bias[2], bias[3]};
#pragma unroll 1
            for (int part = 0; part < parts; part += 2) {
                float4 x = four_of(part, row, in_tile);
                float4 y = part + 1 < parts ? four_of(part + 1, row, in_tile) : float4{};
                sums[0] += x.x + y.x, sums[1] += x.y + y.y;
                sums[2] += x.z + y.z, sums[3] += x.w + y.w;
            }
            activate(sums, output.activation);
            Result *to = output.address(tile.batch, tile.row + own * share + row, column);
            *reinterpret_cast<uint2 *>(to) = {rounded(sums[0], sums[1]), rounded(sums[2], sums[3])};
        }
        await_cluster();  // the copies from this block need its shared memory
    }
};

template <class Problem> DEVICE void multiply(const Problem &problem) {
    if (warp() == SUMMING_WARPS && is_elected())
        problem.prefetch_descriptors();
    Exchange exchange(rows_of_tile(problem));
    SplitRing ring(rows_of_tile(problem));
    Tile tile = tile_at(problem, __clusterIdx().z, blockIdx.x, blockIdx.y);
    unsigned part = place_in_cluster().z, parts = cluster_shape().z;
    int first = problem.steps * part / parts, steps = problem.steps * (part + 1) / parts - first;
    auto reader = problem.reader(tile, first);
    await_earlier_launches();
    if (warp() < SUMMING_WARPS) {
        Slab sums[SLABS];
        ring.sum(sums, steps, [] {}, [] {});
        sync_first_threads<32 * SUMMING_WARPS>();
        exchange.lay_out(sums);
    } else if (is_loader()) {
        ring.fill(reader, steps);
    }
    __syncthreads();
    arrive_at_cluster();
    await_cluster();  // no block needs its ring any more
    exchange.send();
    exchange.finish(problem, tile);
}
