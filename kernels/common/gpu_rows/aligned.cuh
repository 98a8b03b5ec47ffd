// A row of whole, aligned 16-byte vectors, of which a thread holds up to BYTES. It keeps them in
// their storage type and loads the weights late, so that few registers are needed and occupancy is
// high.
#pragma once
#include "layout.cuh"
#include "memory.cuh"
#include "reduction.cuh"

template <class T, int BYTES> class AlignedRow {
    static constexpr int WIDTH = 16 / sizeof(T), VECTORS = BYTES / 16;

    RowReduction reduction;
    uint4 vectors[VECTORS];
    T *out;
    const T *weight, *bias;
    int first, end;  // the column of this thread's first vector, and the row's length
    bool is_done = false;

    template <class Visit> __device__ void each(Visit visit) {
#pragma unroll
        for (int v = 0; v < VECTORS; v++)
            if (const int column = first + v * WIDTH * blockDim.x; column < end)
                visit(vectors[v], column);
    }

    // Keeps the compiler from keeping the values as floats, which takes twice the registers.
    __device__ void keep_packed() {
#pragma unroll
        for (int i = 0; i < VECTORS * 4 && sizeof(T) == 2; i++)
            asm volatile("" : "+r"(reinterpret_cast<uint32_t *>(vectors)[i]));
    }

public:
    __device__ AlignedRow(const T *x, T *to, const RowLayout &layout, const T *weight = {},
                          const T *bias = {})
        : weight(weight), bias(bias) {
        const unsigned row = __clusterIdx().x * blockDim.y + threadIdx.y;
        const auto offsets = layout.offsets(row);
        x += offsets.x, out = to + offsets.out;
        first = (__clusterRelativeBlockRank() * VECTORS * blockDim.x + threadIdx.x) * WIDTH;
        end = row < layout.m ? layout.n : 0;
        grid_dependency_wait();
        each([&](uint4 &vector, int column) { vector = load_streaming(x + column); });
        reduction.cluster_wait();
    }

    __device__ bool next() const { return !is_done; }

    template <class Function> __device__ Function map(Function function) { return function; }

    template <class Op, class Term = Identity> __device__ float reduce(Op op, Term term = {}) {
        float total = op.identity();
        each([&](const uint4 &vector, int) {
            float part = term(to_float<T>(vector, 0));
#pragma unroll
            for (int i = 1; i < WIDTH; i++)
                part = op(part, term(to_float<T>(vector, i)));
            total = op(total, part);
        });
        keep_packed();
        return reduction.row_reduce(op, total, blockDim.x);
    }

    template <class Result> __device__ void write(Result result) {
        uint4 factors = from_floats<T>([](int) { return 1.f; });
        uint4 terms = from_floats<T>([](int) { return -0.f; });
        each([&](const uint4 &vector, int column) {
            if (weight)
                factors = load_cached(reinterpret_cast<const uint4 *>(weight + column));
            if (bias)
                terms = load_cached(reinterpret_cast<const uint4 *>(bias + column));
            auto element = [&](int i) {
                const float value = result(to_float<T>(vector, i));
                return value * to_float<T>(factors, i) + to_float<T>(terms, i);
            };
            __stcs(reinterpret_cast<uint4 *>(out + column), from_floats<T>(element));
        });
        is_done = true;
    }
};
