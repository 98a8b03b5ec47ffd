"""Splits a row of any length into blocks, and groups the blocks into chunks.

The error of a float32 sum grows with its length. So a kernel sums a chunk in float32, and the
chunks in float64, which would be slow for every block.
"""

import triton
import triton.language as tl

BLOCKS_IN_CHUNK = tl.constexpr(64)


@triton.jit
def count_blocks(n, BLOCK: tl.constexpr):
    return (n - 1) // BLOCK + 1  # tl.cdiv overflows just below 2**31
