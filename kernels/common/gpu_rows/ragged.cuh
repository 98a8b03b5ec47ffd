// Rows at any address. A thread moves up to 32 elements in aligned vectors, and one of the 14 or
// fewer loose ones before the first vector and after the last. All of its rows must start at the
// same place in a vector, which they do if the grid takes a multiple of 8 in each turn.
#pragma once
#include "looped.cuh"

template <class T> class RaggedRows {
    static constexpr int COUNT = 32, WIDTH = 16 / sizeof(T), VECTORS = COUNT / WIDTH;

    Turns turns;
    const T *x;      // this thread's first vector in the next row to fetch
    T *out;          // and in the current row
    int first, end;  // the column of that vector, and the end of the row's last
    int to_loose;    // from that vector
    bool has_loose, stores_vectors;
    T loose;

    static __device__ int skew(const T *address) { return reinterpret_cast<size_t>(address) % 16; }
    static __device__ int to_vector(int slot) { return slot * blockDim.x; }

    // Where the next row waits. No other thread touches it, so it needs no barrier.
    static __device__ uint4 &fetched(int slot) {
        const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
        return shared_memory<uint4>()[(thread / 32 * VECTORS + slot / WIDTH) * 32 + thread % 32];
    }

    template <class Visit> __device__ void each_vector(Visit visit) const {
#pragma unroll
        for (int slot = 0; slot < COUNT; slot += WIDTH)
            if (first < end - to_vector(slot))
                visit(Run<WIDTH>{slot, first + to_vector(slot)});
    }

    __device__ void fetch() {
        if (int(threadIdx.y) < turns.unfetched) {
            each_vector([&](auto run) { start_copy(&fetched(run.slot), x + to_vector(run.slot)); });
            if (has_loose)
                loose = loaded(x + to_loose);
        }
        commit_copies();
        turns.note_fetch();
        x += turns.step;
    }

public:
    using Element = T;
    static constexpr int SLOTS = COUNT + 1;

    __device__ RaggedRows(const T *from, T *to, int m, int n) : turns(m, n) {
        const int64_t start = int64_t(turns.first + threadIdx.y) * n;
        const int part = __clusterRelativeBlockRank(), lane = threadIdx.x;
        const int head = min((16 - skew(from + start)) % 16 / int(sizeof(T)), n);
        const int tail = (n - head) % WIDTH;
        first = head + (part * VECTORS * blockDim.x + lane) * WIDTH, end = n - tail;
        has_loose = part == 0 && lane < head + tail;
        to_loose = (lane < head ? lane : end + lane - head) - first;
        stores_vectors = skew(to) == skew(from);
        x = from + start + first, out = to + start + first;
        await_earlier_launches();
        fetch();
    }

    static __device__ int lanes() { return blockDim.x; }

    template <class Visit> __device__ void each(Visit visit) const {
        each_vector(visit);
        if (has_loose)
            visit(Run<1>{COUNT, first + to_loose});
    }

    // Slots past a row's end get whatever lay in shared memory. So do threads past the last row,
    // which go on because their warp needs them.
    __device__ bool load(float (&values)[SLOTS]) {
        if (turns.left <= 0)
            return false;
        await_copies<0>();
#pragma unroll
        for (int slot = 0; slot < COUNT; slot += WIDTH) {
            const uint4 vector = fetched(slot);
#pragma unroll
            for (int i = 0; i < WIDTH; i++)
                values[slot + i] = widened<T>(vector, i);
        }
        values[COUNT] = float(loose);
        fetch();
        return true;
    }

    template <class Result> __device__ void store(Result result) {
        auto as_vector = [&](auto run) {
            *reinterpret_cast<uint4 *>(out + to_vector(run.slot)) =
                narrowed<T>([&](int i) { return result(run.slot + i); });
        };
        auto as_elements = [&](auto run) {
#pragma unroll
            for (int i = 0; i < WIDTH; i++)
                out[to_vector(run.slot) + i] = T(result(run.slot + i));
        };
        if (int(threadIdx.y) < turns.left) {
            stores_vectors ? each_vector(as_vector) : each_vector(as_elements);
            if (has_loose)
                out[to_loose] = T(result(COUNT));
        }
        turns.left -= turns.stride;
        out += turns.step;
    }
};
