// The producer: the one thread that picks a block's work tiles and loads their operands by TMA.
#pragma once

#include "pipeline.cuh"

// Causal work tiles differ in length, so the long ones go first. They are sorted only within
// sections of about this many, so that the keys of the heads in progress stay in L2.
constexpr unsigned TILES_IN_SECTION = 400;

DEVICE WorkTile work_tile_at(unsigned number, const Problem &p, unsigned tiles, unsigned section) {
    const unsigned splits = WARPGROUPS == 1 ? p.splits : 1, split = number % splits;
    const unsigned first_group = number / splits / (section * tiles) * section;
    const unsigned place = number / splits - first_group * tiles;
    const unsigned width = min(section, p.head_groups - first_group);
    const int row = (tiles - 1 - place / width) * BM;
    const unsigned steps = ((p.causal ? min(p.lk, min(p.rows, row + BM)) : p.lk) + BN - 1) / BN;
    const unsigned head_group = first_group + place % width;
    return {int(head_group), row, int(split * steps / splits * BN),
            int(((split + 1) * steps / splits - 1) * BN), int(split),
            int(head_group / p.groups_in_batch), int(head_group % p.groups_in_batch)};
}

DEVICE void produce(const Problem &p) {
    const unsigned tiles = (p.rows + BM - 1) / BM, work_tiles = p.head_groups * tiles * p.splits;
    const unsigned sections = p.causal ? max(work_tiles / TILES_IN_SECTION, 1u) : p.head_groups;
    const unsigned section = (p.head_groups + sections - 1) / sections;
    const bool is_queued = p.causal && work_tiles > gridDim.x;
    QueryPipeline queries;
    KeyPipeline keys;
    ValuePipeline values;

    // Values are needed a step later than their keys, and so are fetched a step later.
    int late_batch = -1, late_head, late_key;
    auto load_late_values = [&] {
        if (late_batch >= 0)
            values.wait_empty(), values.fill(p.v, late_key, {0, late_head, late_batch});
    };

    for (unsigned number = blockIdx.x; number < work_tiles;) {
        const WorkTile work = work_tile_at(number, p, tiles, section);
        queries.wait_empty();
        work_in(queries.slot) = work;
        queries.fill(p.q, p.row_in_head(work.row),
                     {p.head_of(work.row), work.group_in_batch, work.batch});
        const int key_head = work.group_in_batch / p.groups_sharing_keys;
        for (int key = work.first_key; key <= work.last_key; key += BN) {
            keys.wait_empty(), keys.fill(p.k, key, {0, key_head, work.batch});
            if (key == work.last_key)
                number = gridDim.x + (is_queued ? atomicAdd(p.tile_counter, 1) : number);
            load_late_values();
            late_batch = work.batch, late_head = key_head, late_key = key;
        }
    }
    load_late_values();
    queries.wait_empty();
    work_in(queries.slot).head_group = -1;
    arrive(QueryPipeline::full(queries.slot));
}
