import triton
import triton.language as tl


@triton.jit
def rows(x, out, row, column):
    i = tl.program_id(0) * row + tl.arange(0, 1024) * column
    tl.store(out + i, tl.load(x + i))


@triton.jit
def widened(x, out, row, column):
    i = tl.program_id(0) * row + tl.arange(0, 1024) * column.to(tl.int64)
    tl.store(out + i, tl.load(x + i))


@triton.jit
def window(x, out, first, m, n, width, start, step):
    row, i = tl.program_id(0), tl.program_id(1) * 1024 + tl.arange(0, 1024)
    values = tl.load(x + row * n + start + i * step, (i < width) & (row < m))
    tl.store(out + row * width + i, values, i < width)
    if tl.program_id(1) == 0:
        tl.store(first + row, tl.load(x + row * n))


@triton.jit(do_not_specialize=["row", "column"])
def general(x, out, row, column):
    i = tl.program_id(0) * row + tl.arange(0, 1024) * column
    tl.store(out + i, tl.load(x + i))
