// Rows too short for vector loads: under 32 elements for each of LANES threads. A block's rows are
// staged in shared memory together, where threads read and write them element by element. A block
// has a multiple of 8 rows, so in an aligned matrix its first row is aligned too. Both matrices
// must be contiguous.
#pragma once
#include "looped.cuh"

template <class T, int LANES> class StagedRows {
    static constexpr int THREADS = 256, ROWS = THREADS / LANES, STAGES = 2;
    static constexpr int WIDTH = 16 / sizeof(T), RUN = 4;

    RowIterator iterator;
    const T *x;  // the block's next rows to fetch
    T *out;      // and its current ones
    int n;
    int64_t step = int64_t(iterator.stride) * n;
    unsigned stage = 0;

    __device__ T *staged(int stage) const { return shared_memory<T>() + stage * ROWS * n; }

    // Copies this thread's share of the block's rows. Only the matrix's end can be a partial
    // vector.
    template <class Whole> __device__ void move(int rows_left, T *to, const T *from, Whole whole) {
        const int elements = min(rows_left, ROWS) * n, thread = threadIdx.y * LANES + threadIdx.x;
        int start = thread * WIDTH;
#pragma unroll 1
        for (; start + WIDTH <= elements; start += THREADS * WIDTH)
            whole(reinterpret_cast<uint4 *>(to + start),
                  reinterpret_cast<const uint4 *>(from + start));
#pragma unroll 1
        for (; start < elements; start++)
            to[start] = from[start];
    }

    __device__ void fetch(int stage) {
        move(iterator.unfetched, staged(stage), x, [](auto to, auto from) { cp_async(to, from); });
        cp_async_commit();
        iterator.advance_fetch();
        x += step;
    }

public:
    using Element = T;
    static constexpr int SLOTS = 32;

    __device__ StagedRows(const T *from, T *to, const RowLayout &layout)
        : iterator(layout.m), n(layout.n) {
        x = from + int64_t(iterator.first) * n, out = to + int64_t(iterator.first) * n;
        grid_dependency_wait();
#pragma unroll
        for (int stage = 0; stage < STAGES; stage++)
            fetch(stage);
    }

    static __device__ int lanes() { return LANES; }

    // First the whole runs, of which each lane has the same number, and then the rest of the row.
    template <class Visit> __device__ void each(Visit visit) const {
#pragma unroll
        for (int slot = 0; slot < SLOTS - RUN; slot += RUN) {
            if (n < (slot + RUN) * LANES)
                break;
            visit(Run<RUN>{slot, slot * LANES + RUN * int(threadIdx.x)});
        }
        const int rest = n - unsigned(n) % (RUN * LANES) + threadIdx.x;
#pragma unroll
        for (int i = 0; i < RUN; i++)
            if (rest < n - i * LANES)
                visit(Run<1>{SLOTS - RUN + i, rest + i * LANES});
    }

    __device__ bool load(float (&values)[SLOTS]) {
        if (iterator.left <= 0)
            return false;
        cp_async_wait<STAGES - 1>();
        __syncthreads();
        const T *row = staged(stage) + threadIdx.y * n;
        each_element(*this, [&](int slot, int column) { values[slot] = float(row[column]); });
        return true;
    }

    template <class Result> __device__ void store(Result result) {
        T *rows = staged(stage), *row = rows + threadIdx.y * n;
        each_element(*this, [&](int slot, int column) { row[column] = T(result(slot)); });
        __syncthreads();
        move(iterator.left, out, rows, [](auto to, auto from) { *to = *from; });
        fetch(stage);
        stage = (stage + 1) % STAGES;
        iterator.left -= iterator.stride;
        out += step;
    }
};
