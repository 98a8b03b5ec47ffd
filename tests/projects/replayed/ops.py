"""Kernels whose configs are all right, and kernels with one config that is wrong."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


def blocks(*sizes, **keys):
    return triton.autotune([triton.Config({"BLOCK": size}) for size in sizes], key=[], **keys)


@blocks(16, 64)
@triton.jit
def attend(q, k, v, out, sums, n, stride, BLOCK: tl.constexpr):
    """Rounds to bfloat16 in each tile, and leaves the padding of `out` uninitialized."""
    rows, lanes = tl.program_id(0) * 16 + tl.arange(0, 16), tl.arange(0, 16)
    query = tl.load(q + rows[:, None] * 16 + lanes)
    top, total = tl.full([16], -1e30, tl.float32), tl.zeros([16], tl.float32)
    result = tl.zeros([16, 16], tl.float32)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tile, inside = at[:, None] * 16 + lanes, at[:, None] < n
        scores = tl.dot(query, tl.trans(tl.load(k + tile, inside))) / 4
        scores = tl.where(at < n, scores, -1e30)
        new = tl.maximum(top, tl.max(scores, 1))
        weights, scale, top = tl.exp(scores - new[:, None]), tl.exp(top - new), new
        total = total * scale + tl.sum(weights, 1)
        result = tl.dot(weights.to(tl.bfloat16), tl.load(v + tile, inside), result * scale[:, None])
    tl.store(out + rows[:, None] * stride + lanes, result / total[:, None])
    tl.store(sums + rows, top + libdevice.log(total))


@blocks(32, 128, reset_to_zero=["total"], restore_value=["x"])
@triton.jit
def square_and_sum(x, total, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, at < n)
    tl.store(x + at, values * values, at < n)
    tl.atomic_add(total, tl.sum(values))


@blocks(32, 128, reset_to_zero=["count"])
@triton.jit
def compact(x, kept, count, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_kept = tl.load(x + at, at < n) > 0
    tl.store(kept + tl.atomic_add(count + 0 * at, 1, is_kept), at, is_kept)


@triton.jit
def add_tiles(pair, tiles, factor):
    tile = tiles.load([tl.program_id(0) * 16, 0])
    at = (tl.program_id(0) * 16 + tl.arange(0, 16))[:, None] * 16 + tl.arange(0, 16)
    tl.store(pair[1] + at, tile * factor + tl.load(pair[0] + at))


@blocks(32, 64)
@triton.jit
def overruns(x, y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at % 96))


@blocks(32, 64)
@triton.jit
def drops_its_tail(x, y, n, BLOCK: tl.constexpr):
    for start in range(n // BLOCK):
        at = start * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + at, 2 * tl.load(x + at))


@blocks(4, 8)
@triton.jit
def has_a_short_grid(x, y, BLOCK: tl.constexpr):
    """It loads often, so that the interpreter runs only some of its programs."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for step in range(64):
        total += tl.load(x + at + step)
    tl.store(y + at, total)


@blocks(128, 32, restore_value=["y"])
@triton.jit
def races(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y, tl.load(y) + tl.sum(tl.load(x + at, at < n)))
