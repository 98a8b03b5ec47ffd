// The GEMM is generic over a Problem type (a matrix product or a convolution), which has:
//   batches, rows, columns, steps    the sizes, with k in steps of BK
//   output                           an Output
//   matrix(batch)                    the address of that matrix of the output
//   loader(tile, step)               an object with load_a, load_b and advance
//   store(from, tile, is_narrow)     starts to copy 16 x 64 results, or 16 x BN % 64
//   prefetch_descriptors()
#pragma once

struct Output {
    Result *values;
    int64_t row_stride;
    const Result *bias;  // or null
    int bias_stride;     // from one batch to the next
    int activation;
};

struct Tile {
    int batch, row, column;
};

DEVICE int cdiv(int a, int b) { return (unsigned(a) + b - 1) / b; }

// TMA takes several times as long over an out-of-bounds row as over a real one. So the last tiles
// are shifted back to overlap their neighbours, which write identical results there.
template <class Problem>
DEVICE Tile tile_at(const Problem &problem, int batch, int down, int across) {
    int last_row = max(problem.rows - BM, 0), last_column = (max(problem.columns - BN, 0) + 7) & ~7;
    return {batch, int(min(unsigned(down) * BM, last_row)), min(across * BN, last_column)};
}

// For the same reason, the box in a's descriptor has no more rows than the matrix.
template <class Problem> DEVICE int rows_of_tile(const Problem &problem) {
    return min(problem.rows, BM);
}
