// A grid-stride loop over rows, which prefetches the next row. A thread keeps its columns, so it
// computes its offsets and loads its weights only once. That pays where either is expensive. `Rows`
// moves the elements: see ragged.cuh and staged.cuh.
#pragma once
#include "layout.cuh"
#include "memory.cuh"
#include "reduction.cuh"

// Neighbouring elements of a row that one thread holds, from this slot of its values on.
template <int Width> struct Run {
    static constexpr int WIDTH = Width;
    int slot, column;
};

template <class Rows, class Visit> __device__ void each_element(const Rows &rows, Visit visit) {
    rows.each([&](auto run) {
#pragma unroll
        for (int i = 0; i < run.WIDTH; i++)
            visit(run.slot + i, run.column + i);
    });
}

// In each iteration, each cluster takes blockDim.y rows. x and out must be aligned, and their rows
// evenly spaced with one stride.
struct RowIterator {
    int first = __clusterIdx().x * blockDim.y, stride = __clusterGridDimInClusters().x * blockDim.y;
    int left, unfetched;  // rows that remain from the current one on, and from the next to fetch

    __device__ RowIterator(int m) : left(m - first), unfetched(left) {}
    __device__ void advance_fetch() { unfetched = max(unfetched - stride, 0); }
};

template <class Rows> class LoopedRow {
    using T = typename Rows::Element;
    using Slots = float[Rows::SLOTS];

    RowReduction reduction;
    Rows rows;
    Slots values, factors, terms;

    __device__ void gather(Slots &own, const T *vector, float otherwise) const {
#pragma unroll
        for (float &each : own)
            each = otherwise;
        if (vector)
            each_element(rows,
                         [&](int slot, int column) { own[slot] = load_cached(vector + column); });
    }

public:
    __device__ LoopedRow(const T *x, T *out, const RowLayout &layout, const T *weight = {},
                         const T *bias = {})
        : rows(x, out, layout) {
        reduction.cluster_wait();
        gather(factors, weight, 1);
        gather(terms, bias, -0.f);
    }

    __device__ bool next() { return rows.load(values); }

    template <class Function> __device__ Identity map(Function function) {
        each_element(rows, [&](int slot, int) { values[slot] = function(values[slot]); });
        return {};
    }

    template <class Op, class Term = Identity> __device__ float reduce(Op op, Term term = {}) {
        float total = op.identity();
        rows.each([&](auto run) {
            float part = term(values[run.slot]);
#pragma unroll
            for (int i = 1; i < run.WIDTH; i++)
                part = op(part, term(values[run.slot + i]));
            total = op(total, part);
        });
        return reduction.row_reduce(op, total, Rows::lanes());
    }

    template <class Result> __device__ void write(Result result) {
        rows.store([&](int slot) { return result(values[slot]) * factors[slot] + terms[slot]; });
    }
};
