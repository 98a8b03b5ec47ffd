/* One thread's cache blocking. A block of b is packed so that it stays in a cache, and all rows
 * of a are multiplied by it, MR at a time. One such pass across the block is a sweep. The rows
 * of a are read in place where their layout allows it. */
#pragma once
#include "activation.h"
#include "plan.h"

/* Each kernel defines this. It fills scratch->segments with pointers to `rows` of a over the
 * block's range of k, and returns their number. It may set `ahead` to prefetch the next rows. */
static int find_rows(const struct product *product, const struct block *block, struct range rows,
                     struct scratch *scratch, struct prefetcher *ahead);

enum {
    SWEEPS_THAT_PREFETCH_B = 12, /* a block's last sweeps prefetch the next block */
    /* Whether the first sweep packs b as it goes. A panel of one or two cache lines is read too
     * slowly for that. */
    SWEEPS_PACK = NR > 2 * LINE,
};

/* A block, and its position in the loop over k. */
struct step {
    struct block block;
    int is_first, is_last; /* of the blocks along k */
    struct prefetcher next_b;
};

static struct prefetcher region_of_b(const struct product *product, const struct block *block) {
    int64_t stride = product->b_stride, size = sizeof(element);
    int64_t p = block->depths.start * GROUP, depth = block->depths.count * GROUP;
    int64_t j = block->columns.start, width = block->columns.count;
    if (product->b_transposed)
        return region(product->b + j * stride + p, width, depth * size, stride * size);
    return region(product->b + p * stride + j, depth, width * size, stride * size);
}

static void aim(struct sweep *sweep, const struct product *product, int64_t row, int64_t column,
                int is_first) {
    sweep->c = product->c + row * product->c_stride + column;
    sweep->addend = !is_first ? sweep->c : product->bias ? product->bias + column : NULL;
    sweep->addend_stride = is_first ? 0 : product->c_stride;
}

static void multiply_block(const struct product *product, const struct plan *plan,
                           const struct step *step, struct scratch *scratch) {
    struct range rows = step->block.rows, columns = step->block.columns;
    struct range depths = step->block.depths;
    struct range edge = {end_of(columns) - columns.count % NR, columns.count % NR};
    int64_t panels = columns.count / NR, stride = product->b_stride;
    int edge_vectors = divide_up(edge.count, LANES);
    scalar *edge_panel = scratch->panels + panels * panel_size(depths.count);

    /* An untransposed b is packed only where that pays: for more than two sweeps, and if it
     * would not stay in L1 unpacked. The first sweep packs it, or else pack_b does beforehand. */
    int is_plain = sizeof(element) == sizeof(scalar) && !product->b_transposed;
    size_t room = b_is_one_panel(product) ? L1_BYTES / 4 * 3 : L1_BYTES / 2;
    int packs = !is_plain || (rows.count > 2 * MR && depths.count * stride * sizeof(scalar) > room);
    const scalar *in_place = NULL;
    if (is_plain && (SWEEPS_PACK || !packs))
        in_place = (const scalar *)product->b + depths.start * stride + columns.start;
    int packs_edge = packs || edge.count % LANES;
    if (!in_place)
        pack_b(product, columns, depths, scratch->panels);
    else if (packs_edge)
        pack_b(product, edge, depths, edge_panel);

    struct sweep sweep = {.segments = scratch->segments, .packed = scratch->panels};
    sweep.c_stride = product->c_stride, sweep.doubles_rate = plan->doubles_rate;
    sweep.prefetches_c = plan->prefetches_c;
    int has_b_to_prefetch = plan->prefetches_b;
    for (struct range own = {rows.start, 0}; (own.start += own.count) < end_of(rows);) {
        /* The last two sweeps split the remaining rows evenly, since a tile of few rows is bound
         * by its loads. */
        int64_t left = end_of(rows) - own.start;
        own.count = left <= MR ? left : left < 2 * MR ? (left + 1) / 2 : MR;
        int segments = find_rows(product, &step->block, own, scratch, &sweep.of_a);
        sweep.segments_end = sweep.segments + segments;
        if (!plan->prefetches_a)
            sweep.of_a.rows = 0;
        if (has_b_to_prefetch && left <= SWEEPS_THAT_PREFETCH_B * MR)
            sweep.of_b = step->next_b, has_b_to_prefetch = 0;
        if (panels) {
            int is_in_place = in_place && (!packs || own.start == rows.start);
            aim(&sweep, product, own.start, columns.start, step->is_first);
            sweep.tiles = panels, sweep.last_lanes = LANES;
            sweep.b = is_in_place ? in_place : scratch->panels;
            sweep.b_stride = is_in_place ? stride : NR;
            sweep.b_advance = is_in_place ? NR : panel_size(depths.count);
            if (SWEEPS_PACK && is_in_place && packs)
                sweep_and_pack(&sweep);
            else
                sweeps[own.count - 1][NV - 1](&sweep);
        }
        if (edge.count) {
            aim(&sweep, product, own.start, edge.start, step->is_first);
            sweep.tiles = 1, sweep.last_lanes = edge.count - (edge_vectors - 1) * LANES;
            sweep.b = packs_edge ? edge_panel : in_place + panels * NR;
            sweep.b_stride = packs_edge ? edge_vectors * LANES : stride;
            sweeps[own.count - 1][edge_vectors - 1](&sweep);
        }
        if (step->is_last)
            activate_block(product, own, columns);
    }
}

static void multiply_chunk(const struct product *product, struct block chunk,
                           struct scratch *scratch) {
    struct plan plan = plan_blocks(product, &chunk);
    struct range columns = chunk.columns, depths = chunk.depths;
    struct block next = {chunk.rows, {columns.start, plan.width}, {depths.start, plan.depth}};
    for (int has_next = 1; has_next;) {
        struct step step = {next, next.depths.start == depths.start, 0, {0}};
        step.is_last = end_of(next.depths) == end_of(depths);
        if (next.columns.start == columns.start)
            scratch->staged_rows.count = 0; /* they belong to another range of k */
        next.columns = next_part(next.columns, plan.width, columns);
        if (!next.columns.count) {
            next.columns = (struct range){columns.start, plan.width};
            next.depths = next_part(next.depths, plan.depth, depths);
            has_next = next.depths.count > 0;
        }
        if (has_next)
            step.next_b = region_of_b(product, &next);
        multiply_block(product, &plan, &step, scratch);
    }
}

static void multiply_by_tiles(const struct product *product, struct block whole) {
    struct scratch *scratch = own_scratch();
    int64_t m = whole.rows.count, height = even_size(m, MAX_ROWS, MR);
    int64_t widest = m <= FEW_ROWS ? FEW_ROWS_CHUNK / m : MAX_COLUMNS;
    int64_t width = even_size(whole.columns.count, widest, NR);
    FOR_EACH_PART(rows, whole.rows, height)
        FOR_EACH_PART(columns, whole.columns, width)
            multiply_chunk(product, (struct block){rows, columns, whole.depths}, scratch);
}
