// A row of a matrix, held in the registers of the threads that share it, so that it is read once.
//
// blockDim.x threads share a row: a power of two up to a warp, with blockDim.y rows in the block,
// or else whole warps. The blocks of a cluster share one row.
#pragma once
#include "reduction.cuh"

// `aligned` rows are whole 16-byte vectors. `ragged` ones have loose elements at both ends, one
// for each of a warp's threads at most. `staged` ones are too short for that: the rows of a block
// pass through shared memory together, where they are read and written element by element.
enum class Layout { aligned, ragged, staged };

// A thread holds up to BYTES of the row.
template <class T, int BYTES, Layout LAYOUT> class Row {
    static constexpr int WIDTH = LAYOUT == Layout::staged ? 1 : 16 / sizeof(T);
    static constexpr int VECTORS = BYTES / sizeof(T) / WIDTH, STAGING_THREADS = 256;
    struct alignas(WIDTH * sizeof(T)) Vector {
        T at[WIDTH];
    };

    Vector held[VECTORS];
    T loose;
    int loose_column = -1;
    int column, end;  // of this thread's first vector, and of the row's last
    int64_t start;    // of the row, or of the block's rows if they are staged
    int staged_count, staged_start, skew_of_x;
    RowReduction reduction;

    __device__ int column_of(int vector) const { return column + vector * WIDTH * blockDim.x; }

    static __device__ int skew(const T *address) { return reinterpret_cast<size_t>(address) % 16; }

    static __device__ T *stage() {
        __shared__ uint4 memory[STAGING_THREADS * BYTES / 16];
        return reinterpret_cast<T *>(memory);
    }

    __device__ void copy_staged(T *to, const T *from) const {
        constexpr int PER_VECTOR = 16 / sizeof(T);
        const int thread = threadIdx.y * blockDim.x + threadIdx.x;
        const int vectors = skew(to) || skew(from) ? 0 : staged_count / PER_VECTOR;
        uint4 moved[BYTES / 16];
#pragma unroll
        for (int v = 0; v < BYTES / 16; v++)
            if (const int i = thread + v * STAGING_THREADS; i < vectors)
                moved[v] = reinterpret_cast<const uint4 *>(from)[i];
#pragma unroll
        for (int v = 0; v < BYTES / 16; v++)
            if (const int i = thread + v * STAGING_THREADS; i < vectors)
                reinterpret_cast<uint4 *>(to)[i] = moved[v];
        for (int i = vectors * PER_VECTOR + thread; i < staged_count; i += STAGING_THREADS)
            to[i] = from[i];
    }

    // The matrix is read once, and so leaves L1 to the weights.
    static __device__ Vector stream(const T *from) {
        if constexpr (WIDTH == 1)
            return {*from};
        uint4 bits;
        asm volatile("ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                     : "l"(from));
        return reinterpret_cast<Vector &>(bits);
    }

    // Weights of a ragged row lie across two vectors.
    static __device__ Vector gather(const T *from) {
        if constexpr (LAYOUT != Layout::ragged)
            return *reinterpret_cast<const Vector *>(from);
        const int skew = Row::skew(from);
        const uint4 *pair = reinterpret_cast<const uint4 *>(from - skew / sizeof(T));
        const uint4 low = __ldg(pair), high = __ldg(pair + 1);
        alignas(16) uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
        for (int i = 0; i < 6; i++)
            words[i] = skew & 8 ? words[i + 2] : words[i];
#pragma unroll
        for (int i = 0; i < 5; i++)
            words[i] = skew & 4 ? words[i + 1] : words[i];
#pragma unroll
        for (int i = 0; i < 4 && sizeof(T) == 2; i++)
            words[i] = __funnelshift_r(words[i], words[i + 1], 8 * skew);
        return reinterpret_cast<Vector &>(words);
    }

    // Keeps the compiler from holding on to widened values, which take twice the registers.
    __device__ void forget() {
#pragma unroll
        for (int i = 0; i < VECTORS * 4 && WIDTH == 8; i++)
            asm volatile("" : "+r"(reinterpret_cast<uint32_t *>(held)[i]));
    }

public:
    __device__ Row(const T *x, int m, int n) {
        const unsigned row = cluster_number() * blockDim.y + threadIdx.y;
        const int part = cluster_rank();
        if constexpr (LAYOUT == Layout::staged) {
            const unsigned first_row = row - threadIdx.y;
            start = int64_t(first_row) * n;
            staged_count = min(blockDim.y, m - first_row) * n, staged_start = threadIdx.y * n;
            copy_staged(stage(), x + start);
            __syncthreads();
            x = stage() + staged_start;
        } else {
            start = int64_t(row) * n;
            x += start;
        }
        column = (part * VECTORS * blockDim.x + threadIdx.x) * WIDTH;
        end = row < m ? n : 0;
        if constexpr (LAYOUT == Layout::ragged) {
            // A vector more is left loose at each end, so that `gather` stays inside the weights.
            skew_of_x = skew(x);
            const int head = WIDTH + (16 - skew_of_x) % 16 / sizeof(T);
            const int tail = WIDTH + (n - head) % WIDTH;
            if (part == 0 && threadIdx.x < head + tail && row < m) {
                loose_column = threadIdx.x < head ? threadIdx.x : n - 1 - (threadIdx.x - head);
                loose = x[loose_column];
            }
            column += head, end -= tail;
        }
#pragma unroll
        for (int v = 0; v < VECTORS; v++)
            if (column_of(v) < end)
                held[v] = stream(x + column_of(v));
        reduction.prepare();
    }

    // Joins `term` of all elements. A kernel may call it twice.
    template <class Join, class Term> __device__ float reduce(Join join, Term term) {
        float total = loose_column < 0 ? join.neutral() : term(float(loose));
#pragma unroll
        for (int v = 0; v < VECTORS; v++)
            if (column_of(v) < end) {
                float part = term(float(held[v].at[0]));
#pragma unroll
                for (int i = 1; i < WIDTH; i++)
                    part = join(part, term(float(held[v].at[i])));
                total = join(total, part);
            }
        forget();
        return reduction.across_row(join, total);
    }

    // Writes `result` of each element, times its weight, plus its bias. Either may be null.
    template <class Result>
    __device__ void write(T *matrix, Result result, const T *weight = {}, const T *bias = {}) {
        T *out = LAYOUT == Layout::staged ? stage() + staged_start : matrix + start;
        const bool in_vectors =
            LAYOUT == Layout::aligned || (LAYOUT == Layout::ragged && skew(out) == skew_of_x);
        if (loose_column >= 0) {
            float value = result(float(loose)) * (weight ? float(weight[loose_column]) : 1);
            out[loose_column] = T(bias ? value + float(bias[loose_column]) : value);
        }
        Vector factors, terms;
#pragma unroll
        for (int i = 0; i < WIDTH; i++)
            factors.at[i] = T(1.f), terms.at[i] = T(-0.f);
#pragma unroll
        for (int v = 0; v < VECTORS; v++)
            if (column_of(v) < end) {
                if (weight)
                    factors = gather(weight + column_of(v));
                if (bias)
                    terms = gather(bias + column_of(v));
                Vector made;
#pragma unroll
                for (int i = 0; i < WIDTH; i++)
                    made.at[i] = T(result(float(held[v].at[i])) * float(factors.at[i]) +
                                   float(terms.at[i]));
                if (T *to = out + column_of(v); in_vectors)
                    __stcs(reinterpret_cast<uint4 *>(to), reinterpret_cast<uint4 &>(made));
                else
#pragma unroll
                    for (int i = 0; i < WIDTH; i++)
                        to[i] = made.at[i];
            }
        if constexpr (LAYOUT == Layout::staged) {
            __syncthreads();
            copy_staged(matrix + start, stage());
        }
    }
};
