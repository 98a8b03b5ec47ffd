"""As people write Triton: with torch, an autotuner and launch code in the same file."""

import torch
import triton
import triton.language as tl

DEVICE = triton.runtime.driver.active.get_active_torch_device()


@triton.jit
def normalized(values):
    powers = tl.exp(values - tl.max(values, 0))
    return powers / tl.sum(powers, 0)


@triton.jit
def softmax_kernel(y_ptr, x_ptr, row_stride, column_stride, width, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    offsets = tl.program_id(0) * row_stride + columns * column_stride
    values = tl.load(x_ptr + offsets, columns < width, float("-inf"))
    tl.store(y_ptr + offsets, normalized(values.to(tl.float32)), columns < width)


@triton.autotune([triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 256})], key=["n"])
@triton.jit
def shift_kernel(x, amount, twice, n: tl.int64, BLOCK: tl.constexpr):
    lanes = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + lanes, lanes < n) + amount
    if twice:
        values += amount
    tl.store(x + lanes, values, lanes < n)


@triton.jit
def copy_kernel(x, out, m, n, TILE: tl.constexpr = 32):
    source = tl.make_tensor_descriptor(x, [m, n], [n, 1], [TILE, TILE])
    destination = tl.make_tensor_descriptor(out, [m, n], [n, 1], [TILE, TILE])
    corner = [tl.program_id(0) * TILE, tl.program_id(1) * TILE]
    destination.store(corner, source.load(corner))


def shift(x: torch.Tensor, amount: float) -> None:
    shift_kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, amount, False, len(x))
