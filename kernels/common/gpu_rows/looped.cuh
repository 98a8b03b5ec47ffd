// One row after another, while the next is on its way. A thread keeps its columns, so it works out
// its places and loads its weights only once. That pays where either is dear. `Rows` moves the
// elements: see ragged.cuh and staged.cuh.
#pragma once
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

// In each turn the grid takes blockDim.y rows for each cluster.
struct Turns {
    int first = __clusterIdx().x * blockDim.y, stride = __clusterGridDimInClusters().x * blockDim.y;
    int left, unfetched;  // rows to the end: from the block's current one, and its next to fetch
    int64_t step;         // in elements

    __device__ Turns(int m, int n) : left(m - first), unfetched(left), step(int64_t(stride) * n) {}
    __device__ void note_fetch() { unfetched = max(unfetched - stride, 0); }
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
            each_element(rows, [&](int slot, int column) { own[slot] = loaded(vector + column); });
    }

public:
    __device__ LoopedRow(const T *x, T *out, int m, int n, const T *weight = {}, const T *bias = {})
        : rows(x, out, m, n) {
        reduction.await_cluster();
        gather(factors, weight, 1);
        gather(terms, bias, -0.f);
    }

    __device__ bool next() { return rows.load(values); }

    template <class Function> __device__ Itself map(Function function) {
        each_element(rows, [&](int slot, int) { values[slot] = function(values[slot]); });
        return {};
    }

    template <class Join, class Term = Itself> __device__ float reduce(Join join, Term term = {}) {
        float total = join.neutral();
        rows.each([&](auto run) {
            float part = term(values[run.slot]);
#pragma unroll
            for (int i = 1; i < run.WIDTH; i++)
                part = join(part, term(values[run.slot + i]));
            total = join(total, part);
        });
        return reduction.across_row(join, total, Rows::lanes());
    }

    template <class Result> __device__ void write(Result result) {
        rows.store([&](int slot) { return result(values[slot]) * factors[slot] + terms[slot]; });
    }
};
