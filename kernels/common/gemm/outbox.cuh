// A warp's finished results on their way out. They wait in registers, and leave in chunks of
// 16 x 64 through shared memory while the tensor cores already work on the next tile.
#pragma once

constexpr int CHUNK_BYTES = 16 * 128;

// A warp has two buffers for chunks, unless that costs a short ring a stage.
constexpr int STAGES_BESIDE_ONE = stages_in(SHARED_BYTES - SUMMING_WARPS * CHUNK_BYTES);
constexpr int STAGES_BESIDE_TWO = stages_in(SHARED_BYTES - SUMMING_WARPS * CHUNK_BYTES * 2);
constexpr int BUFFERS = STAGES_BESIDE_TWO < 5 && STAGES_BESIDE_TWO < STAGES_BESIDE_ONE ? 1 : 2;
constexpr int OUTBOX_BYTES = SUMMING_WARPS * BUFFERS * CHUNK_BYTES;

// Where 16 bytes of a chunk lie under the copy engine's swizzle.
DEVICE int swizzled(int row, int unit) { return 128 * row + 16 * (unit ^ row % 8); }

static_assert(HAS_ALIGNED_OUTPUT || BN % 64 == 0);

// For results whose rows the copy engine cannot address.
template <class Problem>
DEVICE void store_by_element(const Problem &problem, Shared from, Tile to) {
    Result *line = problem.output.address(to.batch, to.row, to.column);
    int rows = min(16, problem.rows - to.row);
#pragma unroll 4
    for (int row = 0; row < rows; row++, line += problem.output.row_stride)
#pragma unroll
        for (int half = 0; half < 2; half++)
            if (int column = 32 * half + lane(); column < problem.columns - to.column)
                line[column] = at<Result>(from + swizzled(row, column / 8) + 2 * (column % 8));
}

class Outbox {
    static constexpr int CHUNKS = SLABS * BOXES_ACROSS;
    uint32_t held[SLABS][BN / 4];
    Shared buffers = shared_memory() + SHARED_BYTES - OUTBOX_BYTES + warp() * BUFFERS * CHUNK_BYTES;
    Tile corner;
    int sent = CHUNKS, turn = 0;

    DEVICE void write(int chunk, Shared buffer) const {
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++)  // a run-time index would move `held` to memory
#pragma unroll
            for (int i = 0; i < BN / 16; i++) {
                Shared row = buffer + swizzled(lane() % 16, 2 * (i % 4) + lane() / 16);
                bool is_wanted = slab * BOXES_ACROSS + i / 4 == chunk;
                store_matrices_if(is_wanted, row, &held[slab][4 * i]);
            }
        if (HAS_ALIGNED_OUTPUT)
            show_to_copy_engine();
        __syncwarp();
    }

    template <class Problem>
    DEVICE void dispatch(const Problem &problem, int chunk, Shared buffer) const {
        int slab = chunk / BOXES_ACROSS, box = chunk % BOXES_ACROSS;
        Tile to = {corner.batch, corner.row + 64 * slab, corner.column + 64 * box};
        if constexpr (!HAS_ALIGNED_OUTPUT)
            store_by_element(problem, buffer, to);
        else if (is_elected())
            problem.store(buffer, to, BN % 64 && box == BOXES_ACROSS - 1);
    }

public:
    DEVICE void take(const Slab (&sums)[SLABS], Tile tile) {
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++)
#pragma unroll
            for (int i = 0; i < BN / 4; i++)
                held[slab][i] = rounded(sums[slab][2 * i], sums[slab][2 * i + 1]);
        corner = tile;
        corner.row += first_row_of_warp();
        sent = 0;
    }

    template <class Problem> DEVICE void send_one(const Problem &problem) {
        if (sent == CHUNKS)
            return;
        Shared buffer = buffers + turn++ % BUFFERS * CHUNK_BYTES;
        await_stores<BUFFERS - 1>();
        __syncwarp();
        write(sent, buffer);
        dispatch(problem, sent++, buffer);
    }

    template <class Problem> DEVICE void send_all(const Problem &problem) {
#pragma unroll 1
        while (sent < CHUNKS)
            send_one(problem);
    }

    // After the last tile the ring is idle, and the warp's own rows of a in it are buffers enough.
    template <class Problem> DEVICE void send_last(const Problem &problem) {
        static_assert(stages_in(SHARED_BYTES - OUTBOX_BYTES) >= BOXES_ACROSS);
        Shared first = shared_memory() + 128 * first_row_of_warp();
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            int slab = chunk / BOXES_ACROSS, box = chunk % BOXES_ACROSS;
            Shared buffer = first + slab * BOX_BYTES + box * STAGE_BYTES;
            write(chunk, buffer);
            dispatch(problem, chunk, buffer);
        }
        await_stores<0>();
    }
};
