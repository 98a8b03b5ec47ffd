// One row of whole, aligned 16-byte vectors, of which a thread holds up to BYTES. It keeps them
// narrow and loads its weights late, so that many threads fit a multiprocessor.
#pragma once
#include "memory.cuh"
#include "reduction.cuh"

template <class T, int BYTES> class AlignedRow {
    static constexpr int WIDTH = 16 / sizeof(T), VECTORS = BYTES / 16;

    RowReduction reduction;
    uint4 held[VECTORS];
    T *out;
    const T *weight, *bias;
    int first, end;  // the column of this thread's first vector, and the row's length
    bool is_done = false;

    template <class Visit> __device__ void each(Visit visit) {
#pragma unroll
        for (int v = 0; v < VECTORS; v++)
            if (const int column = first + v * WIDTH * blockDim.x; column < end)
                visit(held[v], column);
    }

    // Keeps the compiler from holding on to widened values, which take twice the registers.
    __device__ void forget() {
#pragma unroll
        for (int i = 0; i < VECTORS * 4 && sizeof(T) == 2; i++)
            asm volatile("" : "+r"(reinterpret_cast<uint32_t *>(held)[i]));
    }

public:
    __device__ AlignedRow(const T *x, T *to, int m, int n, const T *weight = {}, const T *bias = {})
        : weight(weight), bias(bias) {
        const unsigned row = __clusterIdx().x * blockDim.y + threadIdx.y;
        x += int64_t(row) * n, out = to + int64_t(row) * n;
        first = (__clusterRelativeBlockRank() * VECTORS * blockDim.x + threadIdx.x) * WIDTH;
        end = row < m ? n : 0;
        await_earlier_launches();
        each([&](uint4 &vector, int column) { vector = streamed(x + column); });
        reduction.await_cluster();
    }

    __device__ bool next() const { return !is_done; }

    template <class Function> __device__ Function map(Function function) { return function; }

    template <class Join, class Term = Itself> __device__ float reduce(Join join, Term term = {}) {
        float total = join.neutral();
        each([&](const uint4 &vector, int) {
            float part = term(widened<T>(vector, 0));
#pragma unroll
            for (int i = 1; i < WIDTH; i++)
                part = join(part, term(widened<T>(vector, i)));
            total = join(total, part);
        });
        forget();
        return reduction.across_row(join, total, blockDim.x);
    }

    template <class Result> __device__ void write(Result result) {
        uint4 factors = narrowed<T>([](int) { return 1.f; });
        uint4 terms = narrowed<T>([](int) { return -0.f; });
        each([&](const uint4 &vector, int column) {
            if (weight)
                factors = loaded(reinterpret_cast<const uint4 *>(weight + column));
            if (bias)
                terms = loaded(reinterpret_cast<const uint4 *>(bias + column));
            auto element = [&](int i) {
                const float value = result(widened<T>(vector, i));
                return value * widened<T>(factors, i) + widened<T>(terms, i);
            };
            __stcs(reinterpret_cast<uint4 *>(out + column), narrowed<T>(element));
        });
        is_done = true;
    }
};
