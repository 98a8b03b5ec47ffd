"""The leading axes of a tensor, which the runtime has merged into three."""

import triton
import triton.language as tl


@triton.jit
def leading_position(index, inner_size, middle_size):
    """The position along each axis, innermost first, of the row or matrix with this index."""
    outer = index // inner_size
    return index % inner_size, outer % middle_size, outer // middle_size


@triton.jit
def leading_offset(position, inner_stride, middle_stride, outer_stride):
    return (
        position[0].to(tl.int64) * inner_stride
        + position[1].to(tl.int64) * middle_stride
        + position[2].to(tl.int64) * outer_stride
    )
