// The GEMM epilogue of one warp. Finished results wait in registers, and are stored in chunks of 16
// x 64 through shared memory while the tensor cores work on the next tile.
#pragma once

constexpr int CHUNK_BYTES = 16 * 128;

// A warp has two staging buffers, unless the second would cost a short pipeline one of its stages.
constexpr int STAGES_IF_ONE = stages_in(SHARED_BYTES - CONSUMER_WARPS * CHUNK_BYTES);
constexpr int STAGES_IF_TWO = stages_in(SHARED_BYTES - CONSUMER_WARPS * CHUNK_BYTES * 2);
constexpr int BUFFERS = STAGES_IF_TWO < 5 && STAGES_IF_TWO < STAGES_IF_ONE ? 1 : 2;
constexpr int EPILOGUE_BYTES = CONSUMER_WARPS * BUFFERS * CHUNK_BYTES;

// The offset of a row's 16-byte unit in a chunk, under TMA's 128-byte swizzle.
DEVICE int swizzled(int row, int unit) { return 128 * row + 16 * (unit ^ row % 8); }

static_assert(HAS_ALIGNED_OUTPUT || BN % 64 == 0);

// For outputs whose rows are not aligned to 16 bytes, which TMA cannot store.
template <class Problem>
DEVICE void store_by_element(const Problem &problem, Shared from, Tile to) {
    Result *line = problem.matrix(to.batch) + to.row * problem.output.row_stride + to.column;
    int rows = min(16, problem.rows - to.row);
#pragma unroll 4
    for (int row = 0; row < rows; row++, line += problem.output.row_stride)
#pragma unroll
        for (int half = 0; half < 2; half++)
            if (int column = 32 * half + lane(); column < problem.columns - to.column)
                line[column] = at<Result>(from + swizzled(row, column / 8) + 2 * (column % 8));
}

class Epilogue {
    static constexpr int CHUNKS = M_BLOCKS * BOXES_ACROSS;
    uint32_t pending[M_BLOCKS][BN / 4];
    Shared buffers =
        shared_memory() + SHARED_BYTES - EPILOGUE_BYTES + warp() * BUFFERS * CHUNK_BYTES;
    Tile corner;
    int stored = CHUNKS, next_buffer = 0;

    DEVICE void write(int chunk, Shared buffer) const {
#pragma unroll
        for (int m_block = 0; m_block < M_BLOCKS; m_block++)  // a run-time index would spill
#pragma unroll
            for (int i = 0; i < BN / 16; i++) {
                Shared row = buffer + swizzled(lane() % 16, 2 * (i % 4) + lane() / 16);
                bool is_wanted = m_block * BOXES_ACROSS + i / 4 == chunk;
                stmatrix_if(is_wanted, row, &pending[m_block][4 * i]);
            }
        if (HAS_ALIGNED_OUTPUT)
            fence_async_proxy();
        __syncwarp();
    }

    template <class Problem>
    DEVICE void store_chunk(const Problem &problem, int chunk, Shared buffer) const {
        int m_block = chunk / BOXES_ACROSS, box = chunk % BOXES_ACROSS;
        Tile to = {corner.batch, corner.row + 64 * m_block, corner.column + 64 * box};
        if constexpr (!HAS_ALIGNED_OUTPUT)
            store_by_element(problem, buffer, to);
        else if (elect_one())
            problem.store(buffer, to, BN % 64 && box == BOXES_ACROSS - 1);
    }

public:
    DEVICE void take(const Accumulator (&sums)[M_BLOCKS], Tile tile) {
#pragma unroll
        for (int m_block = 0; m_block < M_BLOCKS; m_block++)
#pragma unroll
            for (int i = 0; i < BN / 4; i++)
                pending[m_block][i] = pack_pair(sums[m_block][2 * i], sums[m_block][2 * i + 1]);
        corner = tile;
        corner.row += first_row_of_warp();
        stored = 0;
    }

    template <class Problem> DEVICE void store_one(const Problem &problem) {
        if (stored == CHUNKS)
            return;
        Shared buffer = buffers + next_buffer++ % BUFFERS * CHUNK_BYTES;
        tma_store_wait<BUFFERS - 1>();
        __syncwarp();
        write(stored, buffer);
        store_chunk(problem, stored++, buffer);
    }

    template <class Problem> DEVICE void store_all(const Problem &problem) {
#pragma unroll 1
        while (stored < CHUNKS)
            store_one(problem);
    }

    // After the last tile the pipeline is idle, so the warp stages all its chunks at once, in the
    // place of its own rows of a.
    template <class Problem> DEVICE void store_last(const Problem &problem) {
        static_assert(stages_in(SHARED_BYTES - EPILOGUE_BYTES) >= BOXES_ACROSS);
        Shared first = shared_memory() + 128 * first_row_of_warp();
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            int m_block = chunk / BOXES_ACROSS, box = chunk % BOXES_ACROSS;
            Shared buffer = first + m_block * BOX_BYTES + box * STAGE_BYTES;
            write(chunk, buffer);
            store_chunk(problem, chunk, buffer);
        }
        tma_store_wait<0>();
    }
};
