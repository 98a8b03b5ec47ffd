// Where the rows of the input and of the output lie in memory. Each row is contiguous.
#pragma once
#include "leading_axes.cuh"

struct RowLayout {
    int m, n;
    LeadingSizes sizes;
    LeadingStrides x, out;

    struct Offsets {
        int64_t x, out;
    };

    __device__ Offsets offsets(unsigned row) const {
        if (sizes.is_on_inner_axis(row))
            return {row * x.inner, row * out.inner};
        const int3 position = sizes.position(row);
        return {x.offset(position), out.offset(position)};
    }
};

// A launch passes no structs, so a kernel gathers its RowLayout from its parameters.
#define ROW_LAYOUT                                                                    \
    RowLayout{m, n, {x_leading_size0, x_leading_size1},                               \
              {x_leading_stride0, x_leading_stride1, x_leading_stride2},              \
              {out_leading_stride0, out_leading_stride1, out_leading_stride2}}
