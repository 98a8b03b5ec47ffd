// Rows at any address. A thread moves up to 32 elements in aligned vectors, and one of the up to 14
// edge elements before the first vector and after the last. All of its rows must have the same
// misalignment, which they do if the grid takes a multiple of 8 rows in each iteration.
#pragma once
#include "looped.cuh"

template <class T> class RaggedRows {
    static constexpr int COUNT = 32, WIDTH = 16 / sizeof(T), VECTORS = COUNT / WIDTH;

    RowIterator iterator;
    const T *x;      // this thread's first vector in the next row to fetch
    T *out;          // and in the current row
    int64_t step;  // in elements, from one iteration to the next
    int first, end;  // the column of that vector, and the end of the row's last
    int edge_offset;    // from that vector to this thread's edge element
    bool has_edge;
    T edge;

    static __device__ int misalignment(const T *address) {
        return reinterpret_cast<size_t>(address) % 16;
    }
    static __device__ int vector_offset(int slot) { return slot * blockDim.x; }

    // The shared memory of the prefetched row. No other thread touches it, so it needs no barrier.
    static __device__ uint4 &fetched(int slot) {
        const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
        return shared_memory<uint4>()[(thread / 32 * VECTORS + slot / WIDTH) * 32 + thread % 32];
    }

    template <class Visit> __device__ void each_vector(Visit visit) const {
#pragma unroll
        for (int slot = 0; slot < COUNT; slot += WIDTH)
            if (first < end - vector_offset(slot))
                visit(Run<WIDTH>{slot, first + vector_offset(slot)});
    }

    __device__ void fetch() {
        if (int(threadIdx.y) < iterator.unfetched) {
            each_vector(
                [&](auto run) { cp_async(&fetched(run.slot), x + vector_offset(run.slot)); });
            if (has_edge)
                edge = load_cached(x + edge_offset);
        }
        cp_async_commit();
        iterator.advance_fetch();
        x += step;
    }

public:
    using Element = T;
    static constexpr int SLOTS = COUNT + 1;

    __device__ RaggedRows(const T *from, T *to, const RowLayout &layout)
        : iterator(layout.m), step(iterator.stride * layout.x.inner) {
        const int64_t start = (iterator.first + threadIdx.y) * layout.x.inner;
        from += start, to += start;
        const int part = __clusterRelativeBlockRank(), lane = threadIdx.x, n = layout.n;
        const int head = min((16 - misalignment(from)) % 16 / int(sizeof(T)), n);
        const int tail = (n - head) % WIDTH;
        first = head + (part * VECTORS * blockDim.x + lane) * WIDTH, end = n - tail;
        has_edge = part == 0 && lane < head + tail;
        edge_offset = (lane < head ? lane : end + lane - head) - first;
        x = from + first, out = to + first;
        grid_dependency_wait();
        fetch();
    }

    static __device__ int lanes() { return blockDim.x; }

    template <class Visit> __device__ void each(Visit visit) const {
        each_vector(visit);
        if (has_edge)
            visit(Run<1>{COUNT, first + edge_offset});
    }

    // Slots past a row's end get whatever lay in shared memory. So do threads past the last row,
    // which go on because their warp needs them.
    __device__ bool load(float (&values)[SLOTS]) {
        if (iterator.left <= 0)
            return false;
        cp_async_wait<0>();
#pragma unroll
        for (int slot = 0; slot < COUNT; slot += WIDTH) {
            const uint4 vector = fetched(slot);
#pragma unroll
            for (int i = 0; i < WIDTH; i++)
                values[slot + i] = to_float<T>(vector, i);
        }
        values[COUNT] = float(edge);
        fetch();
        return true;
    }

    template <class Result> __device__ void store(Result result) {
        if (int(threadIdx.y) < iterator.left) {
            each_vector([&](auto run) {
                *reinterpret_cast<uint4 *>(out + vector_offset(run.slot)) =
                    from_floats<T>([&](int i) { return result(run.slot + i); });
            });
            if (has_edge)
                out[edge_offset] = T(result(COUNT));
        }
        iterator.left -= iterator.stride;
        out += step;
    }
};
