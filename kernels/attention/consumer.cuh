// A consumer warpgroup, which computes 64 queries of each work tile.
//
// Each step starts two wgmmas: Q @ K.T for its own keys, and P @ V for the keys of the step before.
// This pipelining continues across work tiles. While one warpgroup computes its softmax, the others
// keep the tensor cores busy.
#pragma once

#include "pipeline.cuh"
#include "softmax.cuh"

class Consumer {
    const Problem &p;
    const int warp, warpgroup;  // their numbers in the block
    QueryPipeline queries;
    KeyPipeline keys;
    ValuePipeline values;
    Softmax softmax;
    float scores[BN / 2], totals[D / 2];
    uint32_t weights[BN / 4];
    int key, last_key, last_visible;  // last_visible is that of the warp's first row
    bool has_totals = false, is_storing = false;

    // Ping-pong scheduling: three warpgroups need named barriers to start their wgmmas in turn. Two
    // alternate without them.
    DEVICE void wait_turn() const {
        if (WARPGROUPS > 2)
            asm volatile("bar.sync %0, 256;" ::"r"(1 + warpgroup) : "memory");
    }

    DEVICE void pass_turn() const {
        if (WARPGROUPS > 2)
            asm volatile("bar.arrive %0, 256;"
                         ::"r"(warpgroup == WARPGROUPS - 1 ? 1 : 2 + warpgroup) : "memory");
    }

    // The wgmma descriptor of rows of 128 swizzled bytes, with 1 KiB from one group of 8 to the
    // next. Its unit is 16 bytes.
    static DEVICE uint64_t operand(Shared start, int bytes_of_box = 16) {
        return 1ull << 62 | uint64_t(1024 >> 4) << 32 | ((start >> 4) + (bytes_of_box >> 4 << 16));
    }

    DEVICE void start_qk() {
        const uint64_t a = operand(QueryPipeline::tile(queries.slot) + warpgroup * 64 * 128);
        const uint64_t b = operand(KeyPipeline::tile(keys.slot));
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < D / 16; i++)
            wgmma_qk(scores, a + (i / 4 * BM * 8 + i % 4 * 2),
                          b + (i / 4 * BN * 8 + i % 4 * 2), i > 0);
        wgmma_commit();
    }

    DEVICE void fence_pv_registers() {
        fence_registers(totals);
#pragma unroll
        for (int i = 0; i < BN / 4; i++)
            asm volatile("" : "+r"(weights[i])::"memory");
    }

    DEVICE void start_pv() {
        values.wait_full();
        const uint64_t b = operand(ValuePipeline::tile(values.slot), BN * 128);
        fence_pv_registers();
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < BN / 16; i++)
            wgmma_pv(totals, weights + 4 * i, b + 128 * i, i > 0 || has_totals);
        wgmma_commit();
    }

    DEVICE void start_step() {
        keys.wait_full();
        wait_turn(), start_qk(), start_pv(), pass_turn();
    }

    template <int PENDING> DEVICE void run_softmax(bool is_first) {
        wgmma_wait<PENDING>();
        fence_registers(scores);
        keys.release();
        if (key + BN - 1 > last_visible)
#pragma unroll
            for (int row = 0; row < 2; row++)
                mask_keys_after(min(last_visible + lane() / 4 + 8 * row, p.lk - 1) - key, row,
                                scores);
        softmax.step(scores, p.scale, is_first);
    }

    DEVICE void finish_pv() {
        wgmma_wait<0>();
        fence_pv_registers();
        values.release();
    }

    DEVICE void round_weights() {
#pragma unroll
        for (int i = 0; i < BN / 4; i++)
            weights[i] = pack_pair(scores[2 * i], scores[2 * i + 1]);
    }

    DEVICE bool begin_work() {
        queries.wait_full();
        const WorkTile &work = work_in(queries.slot);
        key = work.first_key, last_key = work.last_key;
        last_visible = p.causal ? min(work.row + 16 * warp, p.lk - 1) : p.lk - 1;
        return work.head_group >= 0;
    }

    DEVICE void store_part(const WorkTile &work, const Softmax &finished) const {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = work.row + 16 * warp + lane() / 4 + 8 * half;
            const float row_sum = finished.total_row_sum(half);
            if (row >= p.rows)
                continue;
            const int part = (work.head_group * p.rows + row) * p.splits + work.split;
            float2 *pairs = reinterpret_cast<float2 *>(p.parts + part * PART_FLOATS);
            pairs[D / 2] = {finished.row_max[half], row_sum};
#pragma unroll
            for (int j = 0; j < D / 8; j++)
                pairs[4 * j + lane() % 4] = {totals[4 * j + 2 * half],
                                             totals[4 * j + 2 * half + 1]};
        }
        __syncwarp();
    }

    // The results are staged in the shared memory of their queries, which is the previous slot.
    DEVICE void store_results(const Softmax &finished) const {
        const WorkTile &work = work_in(queries.slot ^ 1);
        if (WARPGROUPS == 1 && p.splits > 1)
            return store_part(work, finished);
        const float inverse[] = {__fdividef(1, finished.total_row_sum(0)),
                                 __fdividef(1, finished.total_row_sum(1))};
        const Shared rows = QueryPipeline::tile(queries.slot ^ 1) + warp * 16 * 128;
        // The whole warpgroup must have read the queries.
        asm volatile("bar.sync %0, 128;" ::"r"(4 + warpgroup) : "memory");
#pragma unroll
        for (int j = 0; j < D / 16; j++) {
            uint32_t pairs[4];
#pragma unroll
            for (int i = 0; i < 4; i++)
                pairs[i] = pack_pair(totals[8 * j + 2 * i] * inverse[i % 2],
                                   totals[8 * j + 2 * i + 1] * inverse[i % 2]);
            const int swizzled = (j % 4 * 2 + lane() / 16) ^ lane() % 8;
            stmatrix_if(true, rows + (j / 4 * BM + lane() % 16) * 128 + 16 * swizzled, pairs);
        }
        fence_async_proxy();
        __syncwarp();
        if (lane() == 0)
            for (int column = 0, row = work.row + 16 * warp; column < D; column += 64)
                tma_store(rows + column * BM * 2, p.out, {column, p.row_in_head(row)},
                          {p.head_of(row), work.group_in_batch, work.batch});
    }

    DEVICE void release_earlier_queries() {
        if (is_storing && lane() == 0) {
            tma_store_wait<0>();
            arrive(QueryPipeline::empty(queries.slot ^ 1));
        }
        is_storing = false;
    }

public:
    DEVICE Consumer(const Problem &p, int warp) : p(p), warp(warp), warpgroup(warp / 4) {}

    DEVICE void run() {
        if (warpgroup == WARPGROUPS - 1)
            pass_turn();
        begin_work();
        keys.wait_full();
        wait_turn(), start_qk(), pass_turn();
        run_softmax<0>(true), round_weights();
        while (true) {
            while (key < last_key) {
                key += BN;
                start_step();
                release_earlier_queries();
                run_softmax<1>(false), finish_pv(), round_weights();
                has_totals = true;
#pragma unroll
                for (int i = 0; i < D / 2; i++)
                    totals[i] *= softmax.rescale[i / 2 % 2];
            }
            release_earlier_queries();
            queries.advance();
            if (!begin_work())
                break;
            const Softmax finished = softmax;
            start_step();
            run_softmax<1>(true), finish_pv(), round_weights();
            store_results(finished);
            has_totals = false, is_storing = true;
        }
        wait_turn(), start_pv();
        if (warpgroup != WARPGROUPS - 1)
            pass_turn();
        finish_pv();
        store_results(softmax);
        tma_store_wait<0>();
    }
};
