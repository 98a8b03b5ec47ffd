import triton
import triton.language as tl


@triton.jit
def affine(x, scale, bias, out, m, n, activation: tl.constexpr, BLOCK: tl.constexpr):
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = scale * tl.load(x + lanes, lanes < m * n)
    if bias is not None:
        values += tl.load(bias + lanes % n)
    if activation == "relu":
        values = tl.maximum(values, 0, tl.PropagateNan.ALL)
    tl.store(out + lanes, values, lanes < m * n)


@triton.jit
def add_blocks(x, partial, n, BLOCK: tl.constexpr, BINS: tl.constexpr):
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + lanes, lanes < n, 0).to(tl.int64)
    tl.atomic_add(partial + tl.program_id(0) % BINS, tl.sum(values))


@triton.jit
def add_up(partial, out, BINS: tl.constexpr):
    tl.store(out, tl.sum(tl.load(partial + tl.arange(0, BINS))))


@triton.jit
def fill(value, out, n, BLOCK: tl.constexpr):
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + lanes, value, lanes < n)
