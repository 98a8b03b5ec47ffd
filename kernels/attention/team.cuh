// Four warps, which take 64 queries of each job past its keys.
//
// A step starts two products: its own scores, and the values of the step before. That goes on
// across jobs, so the tensor cores have work from other teams while one computes its softmax.
#pragma once

#include "rings.cuh"
#include "softmax.cuh"

class Team {
    const Problem &p;
    const int warp, team;  // this warp's number in the block, and its team's
    QueryRing queries;
    KeyRing keys;
    ValueRing values;
    Softmax softmax;
    float scores[BN / 2], totals[D / 2];
    uint32_t weights[BN / 4];
    int key, last_key, last_seen;  // the last is of the warp's first row
    bool has_totals = false, is_storing = false;

    // Three teams must be made to start their products in turn. Two fall into step by themselves.
    DEVICE void await_turn() const {
        if (TEAMS > 2)
            asm volatile("bar.sync %0, 256;" ::"r"(1 + team) : "memory");
    }

    DEVICE void pass_turn() const {
        if (TEAMS > 2)
            asm volatile("bar.arrive %0, 256;" ::"r"(team == TEAMS - 1 ? 1 : 2 + team) : "memory");
    }

    // Rows of 128 swizzled bytes, with 1 KiB from one group of 8 to the next. Its unit is 16 bytes.
    static DEVICE uint64_t operand(Shared start, int bytes_of_box = 16) {
        return 1ull << 62 | uint64_t(1024 >> 4) << 32 | ((start >> 4) + (bytes_of_box >> 4 << 16));
    }

    DEVICE void start_scores() {
        const uint64_t a = operand(QueryRing::tile(queries.slot) + team * 64 * 128);
        const uint64_t b = operand(KeyRing::tile(keys.slot));
        begin_products();
#pragma unroll
        for (int i = 0; i < D / 16; i++)
            multiply_keys(scores, a + (i / 4 * BM * 8 + i % 4 * 2),
                          b + (i / 4 * BN * 8 + i % 4 * 2), i > 0);
        commit_products();
    }

    DEVICE void pin_totals_and_weights() {
        pin(totals);
#pragma unroll
        for (int i = 0; i < BN / 4; i++)
            asm volatile("" : "+r"(weights[i])::"memory");
    }

    DEVICE void start_values() {
        values.await_full();
        const uint64_t b = operand(ValueRing::tile(values.slot), BN * 128);
        pin_totals_and_weights();
        begin_products();
#pragma unroll
        for (int i = 0; i < BN / 16; i++)
            multiply_values(totals, weights + 4 * i, b + 128 * i, i > 0 || has_totals);
        commit_products();
    }

    DEVICE void start_step() {
        keys.await_full();
        await_turn(), start_scores(), start_values(), pass_turn();
    }

    template <int PRODUCTS_LEFT> DEVICE void weigh_scores(bool is_first) {
        await_products<PRODUCTS_LEFT>();
        pin(scores);
        keys.release();
        if (key + BN - 1 > last_seen)
#pragma unroll
            for (int row = 0; row < 2; row++)
                hide_keys_after(min(last_seen + lane() / 4 + 8 * row, p.lk - 1) - key, row, scores);
        softmax.step(scores, p.scale, is_first);
    }

    DEVICE void end_values() {
        await_products<0>();
        pin_totals_and_weights();
        values.release();
    }

    DEVICE void round_weights() {
#pragma unroll
        for (int i = 0; i < BN / 4; i++)
            weights[i] = rounded(scores[2 * i], scores[2 * i + 1]);
    }

    DEVICE bool open_job() {
        queries.await_full();
        const Job &job = job_in(queries.slot);
        key = job.first_key, last_key = job.last_key;
        last_seen = p.causal ? min(job.row + 16 * warp, p.lk - 1) : p.lk - 1;
        return job.slab >= 0;
    }

    DEVICE void store_part(const Job &job, const Softmax &ended) const {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = job.row + 16 * warp + lane() / 4 + 8 * half;
            const float weight = ended.whole_weight(half);
            if (row >= p.rows)
                continue;
            const int part = (job.slab * p.rows + row) * p.splits + job.split;
            float2 *pairs = reinterpret_cast<float2 *>(p.parts + part * PART_FLOATS);
            pairs[D / 2] = {ended.top[half], weight};
#pragma unroll
            for (int j = 0; j < D / 8; j++)
                pairs[4 * j + lane() % 4] = {totals[4 * j + 2 * half], totals[4 * j + 2 * half + 1]};
        }
        __syncwarp();
    }

    // The results leave through the place of their queries, which is in the slot before.
    DEVICE void store_job(const Softmax &ended) const {
        const Job &job = job_in(queries.slot ^ 1);
        if (TEAMS == 1 && p.splits > 1)
            return store_part(job, ended);
        const float inverse[] = {__fdividef(1, ended.whole_weight(0)),
                                 __fdividef(1, ended.whole_weight(1))};
        const Shared rows = QueryRing::tile(queries.slot ^ 1) + warp * 16 * 128;
        asm volatile("bar.sync %0, 128;" ::"r"(4 + team) : "memory");  // all have read the queries
#pragma unroll
        for (int j = 0; j < D / 16; j++) {
            uint32_t pairs[4];
#pragma unroll
            for (int i = 0; i < 4; i++)
                pairs[i] = rounded(totals[8 * j + 2 * i] * inverse[i % 2],
                                   totals[8 * j + 2 * i + 1] * inverse[i % 2]);
            const int swizzled = (j % 4 * 2 + lane() / 16) ^ lane() % 8;
            store_matrices_if(true, rows + (j / 4 * BM + lane() % 16) * 128 + 16 * swizzled, pairs);
        }
        show_to_copy_engine();
        __syncwarp();
        if (lane() == 0)
            for (int column = 0; column < D; column += 64)
                store_box(rows + column * BM * 2, p.out, {column, job.row + 16 * warp, job.slab});
    }

    DEVICE void release_earlier_queries() {
        if (is_storing && lane() == 0) {
            await_stores<0>();
            arrive(QueryRing::empty(queries.slot ^ 1));
        }
        is_storing = false;
    }

public:
    DEVICE Team(const Problem &p, int warp) : p(p), warp(warp), team(warp / 4) {}

    DEVICE void run() {
        if (team == TEAMS - 1)
            pass_turn();
        open_job();
        keys.await_full();
        await_turn(), start_scores(), pass_turn();
        weigh_scores<0>(true), round_weights();
        while (true) {
            while (key < last_key) {
                key += BN;
                start_step();
                release_earlier_queries();
                weigh_scores<1>(false), end_values(), round_weights();
                has_totals = true;
#pragma unroll
                for (int i = 0; i < D / 2; i++)
                    totals[i] *= softmax.shrink[i / 2 % 2];
            }
            release_earlier_queries();
            queries.advance();
            if (!open_job())
                break;
            const Softmax ended = softmax;
            start_step();
            weigh_scores<1>(true), end_values(), round_weights();
            store_job(ended);
            has_totals = false, is_storing = true;
        }
        await_turn(), start_values();
        if (team != TEAMS - 1)
            pass_turn();
        end_values();
        store_job(softmax);
        await_stores<0>();
    }
};
