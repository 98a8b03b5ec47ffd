"""Triton kernels whose machine code, which LLVM writes, the emulator has to get right."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def _pair(x, y, n, BLOCK: tl.constexpr):
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    return lanes, lanes < n, tl.load(x + lanes, lanes < n, 1), tl.load(y + lanes, lanes < n, 1)


@triton.jit
def divide_integers(x, y, out, n, BLOCK: tl.constexpr):
    lanes, mask, a, b = _pair(x, y, n, BLOCK)
    tl.store(out + lanes, a // b, mask)
    tl.store(out + n + lanes, a % b, mask)
    tl.store(out + 2 * n + lanes, a * b + a // 7, mask)


@triton.jit
def round_exactly(x, y, out, n, BLOCK: tl.constexpr):
    lanes, mask, a, b = _pair(x, y, n, BLOCK)
    if a.dtype == tl.float32:
        quotient, root = tl.div_rn(a, b), tl.sqrt_rn(a)
    else:
        quotient, root = a / b, tl.sqrt(a)
    tl.store(out + lanes, quotient, mask)
    tl.store(out + n + lanes, root, mask)
    tl.store(out + 2 * n + lanes, libdevice.fmod(a, b), mask)
    tl.store(out + 3 * n + lanes, tl.fma(a, b, -a), mask)


@triton.jit
def functions(x, y, out, n, BLOCK: tl.constexpr):
    lanes, mask, a, b = _pair(x, y, n, BLOCK)
    tl.store(out + lanes, tl.exp(a), mask)
    tl.store(out + n + lanes, tl.log(tl.abs(b)), mask)
    tl.store(out + 2 * n + lanes, tl.sin(b), mask)
    tl.store(out + 3 * n + lanes, tl.cos(b), mask)
    tl.store(out + 4 * n + lanes, tl.rsqrt(tl.abs(b)), mask)
    tl.store(out + 5 * n + lanes, tl.erf(a), mask)
    tl.store(out + 6 * n + lanes, libdevice.tanh(a), mask)
    tl.store(out + 7 * n + lanes, libdevice.pow(tl.abs(a), a), mask)
    tl.store(out + 8 * n + lanes, tl.floor(a) + a / b, mask)


@triton.jit
def convert(x, out, n, BLOCK: tl.constexpr):
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + lanes, tl.load(x + lanes, lanes < n).to(out.dtype.element_ty), lanes < n)


@triton.jit
def reduce(x, by_row, by_column, running, M: tl.constexpr, N: tl.constexpr):
    rows, columns = tl.arange(0, M), tl.arange(0, N)
    places = rows[:, None] * N + columns[None, :]
    tile = tl.load(x + places)
    tl.store(by_row + rows, tl.sum(tile, 1))
    tl.store(by_row + M + rows, tl.argmax(tile, 1))
    tl.store(by_column + columns, tl.max(tile, 0))
    tl.store(by_column + N + columns, tl.min(tile, 0))
    tl.store(running + places, tl.cumsum(tile, 1))
    tl.store(running + M * N + columns[None, :] * M + rows[:, None], tile)


@triton.jit
def softmax(x, out, n, BLOCK: tl.constexpr):
    places, mask = tl.program_id(0) * n + tl.arange(0, BLOCK), tl.arange(0, BLOCK) < n
    row = tl.load(x + places, mask, -float("inf")).to(tl.float32)
    powers = tl.exp(row - tl.max(row))
    tl.store(out + places, powers / tl.sum(powers), mask)


@triton.jit
def norms(x, weight, layer, rms, n, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0) * n, tl.arange(0, BLOCK)
    sums, squares = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for done in range(0, n, BLOCK):
        part = tl.load(x + row + done + columns, done + columns < n, 0).to(tl.float32)
        sums, squares = sums + part, squares + part * part
    mean, power = tl.sum(sums) / n, tl.sum(squares) / n
    for done in range(0, n, BLOCK):
        mask, at = done + columns < n, row + done + columns
        part, scale = tl.load(x + at, mask).to(tl.float32), tl.load(weight + done + columns, mask)
        tl.store(layer + at, (part - mean) / tl.sqrt(power - mean * mean) * scale, mask)
        tl.store(rms + at, part * tl.rsqrt(power) * scale, mask)


@triton.jit
def scatter(x, bins, sums, most, tickets, total, n, BLOCK: tl.constexpr):
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values, chosen = tl.load(x + lanes, lanes < n, 0), tl.load(bins + lanes, lanes < n, 0)
    tl.atomic_add(sums + chosen, values, lanes < n)
    if values.dtype.primitive_bitwidth > 16:
        tl.atomic_max(most + chosen, values, lanes < n)
    tl.store(tickets + lanes, tl.atomic_add(total + chosen, 1, lanes < n), lanes < n)


@triton.jit
def add_under_a_lock(x, out, lock, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * BLOCK + columns)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(out + columns, tl.load(out + columns, volatile=True) + row)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@triton.jit
def matmul(
    a,
    b,
    out,
    m,
    n,
    k,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    PRECISION: tl.constexpr,
):
    rows = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None]
    columns = (tl.program_id(1) * BN + tl.arange(0, BN))[None, :]
    total = tl.zeros((BM, BN), out.dtype.element_ty)
    for done in range(0, k, BK):
        depths = done + tl.arange(0, BK)
        left = tl.load(a + rows * k + depths[None, :], (rows < m) & (depths[None, :] < k), 0.0)
        right = tl.load(
            b + depths[:, None] * n + columns, (columns < n) & (depths[:, None] < k), 0.0
        )
        total = tl.dot(left, right, total, PRECISION, out_dtype=out.dtype.element_ty)
    tl.store(out + rows * n + columns, total, (rows < m) & (columns < n))


@triton.jit
def attention(q, k, v, out, n, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr):
    """Causal, and without a scale."""
    rows, head = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * n * D
    tile = head + rows[:, None] * D + tl.arange(0, D)[None, :]
    queries = tl.load(q + tile, rows[:, None] < n, 0)
    top, weight = tl.full((BM,), -float("inf"), tl.float32), tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, D), tl.float32)
    for done in range(0, tl.minimum(n, tl.program_id(0) * BM + BM), BN):
        keys = done + tl.arange(0, BN)
        block = head + keys[:, None] * D + tl.arange(0, D)[None, :]
        scores = tl.dot(queries, tl.load(k + block, keys[:, None] < n, 0).T)
        scores = tl.where(keys[None, :] <= rows[:, None], scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        values = tl.load(v + block, keys[:, None] < n, 0)
        total = tl.dot(weights.to(values.dtype), values, total * shrink[:, None])
        top, weight = new_top, weight * shrink + tl.sum(weights, 1)
    tl.store(out + tile, total / weight[:, None], rows[:, None] < n)
