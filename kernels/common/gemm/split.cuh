// Split-K, for results with fewer tiles than the GPU has SMs. Several blocks of a cluster each sum
// a part of k for one tile, and then add the parts in float32, always in the same order.
// The grid is [tiles down, tiles across, batches * parts], and the parts are the cluster's z. There
// are 2 to 8 parts, and no more than there are steps.
#pragma once

#include "activation.cuh"
#include "pipeline.cuh"

using SplitPipeline = Pipeline<SHARED_BYTES - 16>;

// A reduce-scatter through distributed shared memory: each block receives all partial sums for its
// share of the tile's rows. The finished pipeline's memory holds the block's own sums, and then
// those that it receives. Rows are padded to avoid bank conflicts.
class SplitKReduction {
    static constexpr int MAX_PARTS = 8, ROW_BYTES = 4 * (BN + 8), RECEIVED_OFFSET = BM * ROW_BYTES;
    static_assert(2 * RECEIVED_OFFSET + MAX_PARTS * ROW_BYTES <= SplitPipeline::BYTES);
    static_assert(THREADS % (BN / 4) == 0);
    Shared barrier = shared_memory() + SHARED_BYTES - 16;
    int parts = cluster_shape().z, own = block_in_cluster().z, rows, share;

    DEVICE int rows_of(int part) const { return max(min(rows - part * share, share), 0); }

    DEVICE float4 four_of(int part, int row, int column) const {
        Shared first =
            shared_memory() + (part == own ? 0 : RECEIVED_OFFSET) + part * share * ROW_BYTES;
        return at<float4>(first + row * ROW_BYTES + 4 * column);
    }

public:
    DEVICE SplitKReduction(int rows) : rows(rows), share(cdiv(rows, parts)) {
        if (threadIdx.x == 0) {
            mbarrier_init(barrier, 1);
            mbarrier_expect_tx(barrier, (parts - 1) * rows_of(own) * ROW_BYTES);
        }
    }

    DEVICE void write_partial_sums(const Accumulator (&sums)[M_BLOCKS]) const {
#pragma unroll
        for (int i = 0; i < 2 * M_BLOCKS; i++) {
            int row = first_row_of_warp() + i / 2 * 64 + i % 2 * 8 + lane() / 4;
            Shared to = shared_memory() + row * ROW_BYTES + lane() % 4 * 8;
            const float *pairs = sums[i / 2] + i % 2 * 2;
            if (row < rows)
#pragma unroll
                for (int j = 0; j < BN / 8; j++)
                    at<float2>(to + 32 * j) = {pairs[4 * j], pairs[4 * j + 1]};
        }
        fence_async_proxy();
    }

    DEVICE void send() const {
        if (int part = warp(); part < parts && part != own && rows_of(part) && elect_one()) {
            int3 place = block_in_cluster();
            int rank = rank_of({place.x, place.y, part});
            Shared to = shared_memory() + RECEIVED_OFFSET + own * share * ROW_BYTES;
            copy_in_cluster(map_to_block(to, rank), shared_memory() + part * share * ROW_BYTES,
                            rows_of(part) * ROW_BYTES, map_to_block(barrier, rank));
        }
        __syncwarp();
    }

    // A thread adds up four columns, in some of the block's rows.
    template <class Problem> DEVICE void finish(const Problem &problem, Tile tile) const {
        const Output &output = problem.output;
        int in_tile = threadIdx.x % (BN / 4) * 4, column = tile.column + in_tile;
        int count = column < problem.columns ? rows_of(own) : 0;
        Result *first = problem.matrix(tile.batch) + column;
        float bias[4] = {};
        if (output.bias && count)
#pragma unroll
            for (int i = 0; i < 4; i++)
                bias[i] = float(output.bias[tile.batch * output.bias_stride + column + i]);
        mbarrier_wait(barrier, 0);
        cluster_arrive();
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
            Result *to = first + (tile.row + own * share + row) * output.row_stride;
            *reinterpret_cast<uint2 *>(to) = {pack_pair(sums[0], sums[1]),
                                              pack_pair(sums[2], sums[3])};
        }
        cluster_wait();  // the copies from this block need its shared memory
    }
};

template <class Problem> DEVICE void gemm(const Problem &problem) {
    if (warp() == CONSUMER_WARPS && elect_one())
        problem.prefetch_descriptors();
    SplitKReduction reduction(rows_of_tile(problem));
    SplitPipeline pipeline(rows_of_tile(problem));
    Tile tile = tile_at(problem, __clusterIdx().z, blockIdx.x, blockIdx.y);
    unsigned part = block_in_cluster().z, parts = cluster_shape().z;
    int first = problem.steps * part / parts, steps = problem.steps * (part + 1) / parts - first;
    auto loader = problem.loader(tile, first);
    grid_dependency_wait();
    if (warp() < CONSUMER_WARPS) {
        Accumulator sums[M_BLOCKS];
        pipeline.consume(sums, steps, [] {}, [] {});
        sync_first_threads<32 * CONSUMER_WARPS>();
        reduction.write_partial_sums(sums);
    } else if (is_producer()) {
        pipeline.produce(loader, steps);
    }
    __syncthreads();
    cluster_arrive();
    cluster_wait();  // all blocks have finished with their pipelines' memory
    reduction.send();
    reduction.finish(problem, tile);
}
