// A row at any address, in the input and in the output. A thread holds up to 32 elements. Each
// LANES threads take one stretch of the row, in which neighbours move neighbouring elements, so
// that their accesses are coalesced.
#pragma once
#include "layout.cuh"
#include "memory.cuh"
#include "reduction.cuh"

template <class T, int LANES> class ElementRow {
    static constexpr int SLOTS = 32, GROUP = 8;

    RowReduction reduction;
    float values[SLOTS];
    T *out;  // these three point to this thread's first column
    const T *weight, *bias;
    bool has_weight, has_bias, is_done = false;
    int n, count;  // the row's length, and this thread's elements

    // Short rows skip their empty groups of slots.
    template <class Visit> __device__ void each_group(Visit visit) const {
#pragma unroll
        for (int first = 0; first < SLOTS; first += GROUP) {
            if (first * LANES >= n)
                break;
            visit(first);
        }
    }

    template <class Visit> __device__ void each_in_group(int first, Visit visit) const {
#pragma unroll
        for (int slot = first; slot < first + GROUP; slot++)
            visit(slot, slot < count);
    }

    template <class Visit> __device__ void each(Visit visit) const {
        each_group([&](int first) { each_in_group(first, visit); });
    }

    // Predicated and not branched around, so that many loads are in flight at once.
    static __device__ T load_if(bool condition, const T *first, int slot) {
        const T *from = first + slot * LANES;
        if constexpr (sizeof(T) == 2) {
            uint16_t bits = 0;
            asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.b16 %0, [%1]; }"
                         : "+h"(bits) : "l"(from), "r"(int(condition)));
            return reinterpret_cast<T &>(bits);
        } else {
            T value = 0;
            asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.f32 %0, [%1]; }"
                         : "+f"(value) : "l"(from), "r"(int(condition)));
            return value;
        }
    }

    static __device__ void store_if(bool condition, T *to, T value) {
        if constexpr (sizeof(T) == 2)
            asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p st.global.b16 [%0], %1; }"
                         ::"l"(to), "h"(reinterpret_cast<uint16_t &>(value)), "r"(int(condition)));
        else
            asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p st.global.f32 [%0], %1; }"
                         ::"l"(to), "f"(value), "r"(int(condition)));
    }

public:
    __device__ ElementRow(const T *x, T *to, const RowLayout &layout, const T *factors = {},
                          const T *terms = {})
        : has_weight(factors), has_bias(terms), n(layout.n) {
        const unsigned row = __clusterIdx().x * blockDim.y + threadIdx.y;
        const auto offsets = layout.offsets(row);
        const unsigned thread = __clusterRelativeBlockRank() * blockDim.x + threadIdx.x;
        const int first = thread / LANES * LANES * SLOTS + thread % LANES;
        x += offsets.x + first, out = to + offsets.out + first;
        weight = factors + first, bias = terms + first;
        count = row < layout.m && first < n ? unsigned(n - first - 1) / LANES + 1 : 0;
        grid_dependency_wait();
        T loaded[SLOTS];
        each([&](int slot, bool is_own) { loaded[slot] = load_if(is_own, x, slot); });
        each([&](int slot, bool) { values[slot] = float(loaded[slot]); });
        reduction.cluster_wait();
    }

    __device__ bool next() const { return !is_done; }

    template <class Function> __device__ Identity map(Function function) {
        each([&](int slot, bool) { values[slot] = function(values[slot]); });
        return {};
    }

    template <class Op, class Term = Identity> __device__ float reduce(Op op, Term term = {}) {
        float total = op.identity();
        each([&](int slot, bool is_own) {
            if (is_own)
                total = op(total, term(values[slot]));
        });
        return reduction.row_reduce(op, total, LANES < 32 ? LANES : blockDim.x);
    }

    template <class Result> __device__ void write(Result result) {
        each_group([&](int first) {
            T factors[GROUP], terms[GROUP];
            each_in_group(first, [&](int slot, bool) {
                factors[slot - first] = T(1.f), terms[slot - first] = T(-0.f);
            });
            if (has_weight)
                each_in_group(first, [&](int slot, bool is_own) {
                    factors[slot - first] = load_if(is_own, weight, slot);
                });
            if (has_bias)
                each_in_group(first, [&](int slot, bool is_own) {
                    terms[slot - first] = load_if(is_own, bias, slot);
                });
            each_in_group(first, [&](int slot, bool is_own) {
                const float factor = factors[slot - first], term = terms[slot - first];
                store_if(is_own, out + slot * LANES, T(result(values[slot]) * factor + term));
            });
        });
        is_done = true;
    }
};
