/* The leading axes of a tensor, which the runtime has merged into three. */
#pragma once
#include <stdint.h>

/* A number for each of the axes: their sizes, their strides in elements, or a position. */
struct leading {
    int64_t inner, middle, outer;
};

/* These collect the entry point's parameters for a tensor. */
#define LEADING_SIZES(x) {x##_leading_size0, x##_leading_size1, x##_leading_size2}
#define LEADING_STRIDES(x) {x##_leading_stride0, x##_leading_stride1, x##_leading_stride2}

/* The position of the row or matrix that has this index among all. */
static inline struct leading position_of(int64_t index, const struct leading *sizes) {
    if (index < sizes->inner) /* most tensors have only one axis, and need no division */
        return (struct leading){index, 0, 0};
    int64_t rest = index / sizes->inner;
    return (struct leading){index % sizes->inner, rest % sizes->middle, rest / sizes->middle};
}

static inline int64_t offset_of(struct leading position, const struct leading *strides) {
    return position.inner * strides->inner + position.middle * strides->middle +
           position.outer * strides->outer;
}
