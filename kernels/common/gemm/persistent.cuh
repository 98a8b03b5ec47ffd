// A persistent GEMM: one block for each SM, which computes tile after tile. A cluster takes as many
// neighbouring tiles as it has blocks. The grid is [the cluster's x, its y, clusters].
#pragma once

#include "activation.cuh"
#include "pipeline.cuh"
#include "epilogue.cuh"

// Grouped tile order: clusters go down a band of tiles before they move right, so that those which
// run at the same time share a and b in L2.
template <class Problem> class TileScheduler {
    const Problem &problem;
    int down, across, band;

public:
    int first, stride, count;

    DEVICE TileScheduler(const Problem &problem) : problem(problem) {
        int3 shape = cluster_shape();
        down = cdiv(problem.rows, BM * shape.x);
        across = cdiv(problem.columns, BN * shape.y);
        // Blocks that start back to back can share one L2 request for a line, which favours a low
        // band. Over many waves it matters more that the tiles of a wave form a square.
        bool is_large = problem.columns > 2048 && down * across * shape.x * shape.y > 264;
        band = is_large ? 2048 / BM >> shape.x / 2 : shape.x == 1 ? 4 : 1;
        // On a GPU with fewer SMs than the grid has blocks, the extra blocks get no work.
        stride = max(min(int(gridDim.z), sm_count() >> shape.x / 2 + shape.y / 2), 1);
        first = blockIdx.z;
        count = first < stride ? problem.batches * down * across : 0;
    }

    DEVICE Tile operator[](unsigned index) const {
        unsigned batch = index / (down * across), in_batch = index % (down * across);
        unsigned top = in_batch / (band * across) * band, in_band = in_batch % (band * across);
        unsigned height = min(band, down - top), row = top + in_band % height;
        return tile_at(problem, batch, row * gridDim.x + blockIdx.x,
                       in_band / height * gridDim.y + blockIdx.y);
    }
};

// A tile's bias, spread over the lanes of each warp.
class Bias {
    Result own[BOXES_ACROSS][2];

public:
    template <class Problem> DEVICE void load(const Problem &problem, Tile tile) {
        const Result *bias = problem.output.bias + tile.batch * problem.output.bias_stride;
#pragma unroll
        for (int i = 0; i < 2 * BOXES_ACROSS; i++) {
            int column = tile.column + i / 2 * 64 + 2 * lane() + i % 2;
            own[i / 2][i % 2] = bias[min(column, problem.columns - 1)];
        }
    }

    DEVICE void add_to(Accumulator (&sums)[M_BLOCKS]) const {
#pragma unroll
        for (int j = 0; j < BN / 8; j++)
#pragma unroll
            for (int i = 0; i < 2; i++) {
                float value = __shfl_sync(~0u, float(own[j / 8][i]), 4 * (j % 8) + lane() % 4);
#pragma unroll
                for (int m_block = 0; m_block < M_BLOCKS; m_block++) {
                    sums[m_block][4 * j + i] += value;
                    sums[m_block][4 * j + i + 2] += value;
                }
            }
    }
};

template <class Problem, class Pipeline>
DEVICE void consume_tiles(const Problem &problem, const TileScheduler<Problem> &schedule,
                          Pipeline &pipeline) {
    // Large float8 tiles leave no registers to hold the previous tile's results, so their epilogue
    // cannot overlap the main loop.
    constexpr bool OVERLAPS = sizeof(Element) == 2 || M_BLOCKS * BN <= 128;
    Epilogue epilogue;
    for (int index = schedule.first; index < schedule.count; index += schedule.stride) {
        Accumulator sums[M_BLOCKS];
        Tile tile;
        Bias bias;
        auto in_each_step = [&] {
            if (OVERLAPS)
                epilogue.store_one(problem);
        };
        auto at_the_end = [&] {
            tile = schedule[index];
            if (problem.output.bias)
                bias.load(problem, tile);
            if (OVERLAPS)
                epilogue.store_all(problem);
        };
        pipeline.consume(sums, problem.steps, in_each_step, at_the_end);
        if (problem.output.bias)
            bias.add_to(sums);
#pragma unroll
        for (int m_block = 0; m_block < M_BLOCKS; m_block++)
            activate(sums[m_block], problem.output.activation);
        epilogue.take(sums, tile);
        if (index + schedule.stride >= schedule.count)
            return epilogue.store_last(problem);
        if (!OVERLAPS)
            epilogue.store_all(problem);
    }
}

template <class Problem> DEVICE void gemm(const Problem &problem) {
    if (warp() == CONSUMER_WARPS && elect_one())
        problem.prefetch_descriptors();
    Pipeline<SHARED_BYTES - EPILOGUE_BYTES> pipeline(rows_of_tile(problem));
    TileScheduler schedule(problem);
    if (warp() >= CONSUMER_WARPS) {
        if constexpr (CONSUMER_GROUPS > 1)
            lower_registers_to<CONSUMER_GROUPS == 2 ? 40 : 32>();
        if (is_producer()) {
            for (int index = schedule.first; index < schedule.count; index += schedule.stride) {
                auto loader = problem.loader(schedule[index], 0);
                // Only the first tile needs this wait. It is unconditional so that the build's
                // check of the machine code can see that no load comes before it.
                grid_dependency_wait();
                pipeline.produce(loader, problem.steps);
            }
            pipeline.drain();
        }
    } else {
        if constexpr (CONSUMER_GROUPS > 1)
            raise_registers_to<CONSUMER_GROUPS == 2 ? 232 : 160>();
        grid_dependency_wait();
        consume_tiles(problem, schedule, pipeline);
    }
}
