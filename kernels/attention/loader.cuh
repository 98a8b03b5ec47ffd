// The thread that chooses a block's jobs and fetches their operands.
#pragma once

#include "rings.cuh"

// Causal jobs differ in length, so the long ones go first. They are sorted only within sections of
// about this many, so that the keys of the slabs at work stay in L2.
constexpr unsigned JOBS_IN_SECTION = 400;

DEVICE Job job_with(unsigned number, const Problem &p, unsigned tiles, unsigned section) {
    const unsigned splits = TEAMS == 1 ? p.splits : 1, split = number % splits;
    const unsigned first_slab = number / splits / (section * tiles) * section;
    const unsigned place = number / splits - first_slab * tiles;
    const unsigned width = min(section, p.slabs - first_slab);
    const int row = (tiles - 1 - place / width) * BM;
    const unsigned steps = ((p.causal ? min(p.lk, min(p.rows, row + BM)) : p.lk) + BN - 1) / BN;
    return {int(first_slab + place % width), row, int(split * steps / splits * BN),
            int(((split + 1) * steps / splits - 1) * BN), int(split)};
}

DEVICE void load_jobs(const Problem &p) {
    const unsigned tiles = (p.rows + BM - 1) / BM, jobs = p.slabs * tiles * p.splits;
    const unsigned sections = p.causal ? max(jobs / JOBS_IN_SECTION, 1u) : p.slabs;
    const unsigned section = (p.slabs + sections - 1) / sections;
    const bool is_queued = p.causal && jobs > gridDim.x;
    QueryRing queries;
    KeyRing keys;
    ValueRing values;

    // Values are needed a step later than their keys, and so are fetched a step later.
    int late_slab = -1, late_key;
    auto load_late_values = [&] {
        if (late_slab >= 0)
            values.await_empty(), values.fill(p.v, late_key, late_slab);
    };

    for (unsigned number = blockIdx.x; number < jobs;) {
        const Job job = job_with(number, p, tiles, section);
        queries.await_empty();
        job_in(queries.slot) = job;
        queries.fill(p.q, job.row, job.slab);
        const int slab = job.slab / p.group;
        for (int key = job.first_key; key <= job.last_key; key += BN) {
            keys.await_empty(), keys.fill(p.k, key, slab);
            if (key == job.last_key)
                number = gridDim.x + (is_queued ? atomicAdd(p.taken, 1) : number);
            load_late_values();
            late_slab = slab, late_key = key;
        }
    }
    load_late_values();
    queries.await_empty();
    job_in(queries.slot).slab = -1;
    arrive(QueryRing::full(queries.slot));
}
