// The leading axes of a tensor, which the runtime has merged into three. In an int3 that has a
// number for each of them, x is the innermost.
#pragma once

struct LeadingSizes {
    unsigned inner, middle;  // the outermost size is never needed

    // Most tensors have only one axis, and need no division.
    __device__ __forceinline__ bool is_on_inner_axis(unsigned index) const { return index < inner; }

    // The position along each axis of the row or matrix that has this index among all.
    __device__ __forceinline__ int3 position(unsigned index) const {
        if (is_on_inner_axis(index))
            return {int(index), 0, 0};
        const unsigned outer = index / inner;
        return {int(index % inner), int(outer % middle), int(outer / middle)};
    }
};

struct LeadingStrides {
    int64_t inner, middle, outer;  // in elements

    __device__ __forceinline__ int64_t offset(int3 position) const {
        return position.x * inner + position.y * middle + position.z * outer;
    }
};
