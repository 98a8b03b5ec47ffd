// One block for each multiprocessor, which sums tile after tile. A cluster takes as many
// neighbouring tiles as it has blocks. The grid is [the cluster's x, its y, clusters].
#pragma once

#include "activation.cuh"
#include "pipeline.cuh"
#include "outbox.cuh"

// Clusters go down a band before they move right, so that those at work share a and b in L2.
template <class Problem> class Schedule {
    const Problem &problem;
    int down, across, band;

public:
    int first, stride, count;

    DEVICE Schedule(const Problem &problem) : problem(problem) {
        int3 shape = cluster_shape();
        down = cdiv(problem.rows, BM * shape.x);
        across = cdiv(problem.columns, BN * shape.y);
        // Blocks that start one after another get a line of L2 in one request, which a low band
        // makes the most of. Over many waves it matters more that a wave's tiles form a square.
        bool is_large = problem.columns > 2048 && down * across * shape.x * shape.y > 264;
        band = is_large ? 2048 / BM >> shape.x / 2 : shape.x == 1 ? 4 : 1;
        // On a GPU with fewer multiprocessors than the grid has blocks, the surplus gets no work.
        stride = max(min(int(gridDim.z), multiprocessors() >> shape.x / 2 + shape.y / 2), 1);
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

    DEVICE void add_to(Slab (&sums)[SLABS]) const {
#pragma unroll
        for (int j = 0; j < BN / 8; j++)
#pragma unroll
            for (int i = 0; i < 2; i++) {
                float value = __shfl_sync(~0u, float(own[j / 8][i]), 4 * (j % 8) + lane() % 4);
#pragma unroll
                for (int slab = 0; slab < SLABS; slab++) {
                    sums[slab][4 * j + i] += value;
                    sums[slab][4 * j + i + 2] += value;
                }
            }
    }
};

template <class Problem, class Ring>
DEVICE void sum_tiles(const Problem &problem, const Schedule<Problem> &schedule, Ring &ring) {
    // Large float8 tiles leave no registers for the results of the tile before.
    constexpr bool OVERLAPS = sizeof(Element) == 2 || SLABS * BN <= 128;
    Outbox outbox;
    for (int index = schedule.first; index < schedule.count; index += schedule.stride) {
        Slab sums[SLABS];
        Tile tile;
        Bias bias;
        auto in_each_step = [&] {
            if (OVERLAPS)
                outbox.send_one(problem);
        };
        auto at_the_end = [&] {
            tile = schedule[index];
            if (problem.output.bias)
                bias.load(problem, tile);
            if (OVERLAPS)
                outbox.send_all(problem);
        };
        ring.sum(sums, problem.steps, in_each_step, at_the_end);
        if (problem.output.bias)
            bias.add_to(sums);
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++)
            activate(sums[slab], problem.output.activation);
        outbox.take(sums, tile);
        if (index + schedule.stride >= schedule.count)
            return outbox.send_last(problem);
        if (!OVERLAPS)
            outbox.send_all(problem);
    }
}

template <class Problem> DEVICE void multiply(const Problem &problem) {
    if (warp() == SUMMING_WARPS && is_elected())
        problem.prefetch_descriptors();
    Ring<SHARED_BYTES - OUTBOX_BYTES> ring(rows_of_tile(problem));
    Schedule schedule(problem);
    if (warp() >= SUMMING_WARPS) {
        if constexpr (SUMMING_GROUPS > 1)
            lower_registers_to<SUMMING_GROUPS == 2 ? 40 : 32>();
        if (is_loader()) {
            for (int index = schedule.first; index < schedule.count; index += schedule.stride) {
                auto reader = problem.reader(schedule[index], 0);
                // Only the first tile needs this. With no condition, the machine code shows that
                // no load comes before it, which the build checks.
                await_earlier_launches();
                ring.fill(reader, problem.steps);
            }
            ring.drain();
        }
    } else {
        if constexpr (SUMMING_GROUPS > 1)
            raise_registers_to<SUMMING_GROUPS == 2 ? 232 : 160>();
        await_earlier_launches();
        sum_tiles(problem, schedule, ring);
    }
}
