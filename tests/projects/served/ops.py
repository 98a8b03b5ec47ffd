"""Triton functions with each kind of decorator, argument and launch that a program may use."""

import triton
import triton.language as tl
from triton.runtime.autotuner import Autotuner

OFFSET = tl.constexpr(1.0)


@triton.jit
def twice(x):
    return 2 * x + OFFSET


@triton.jit
def negate(x):
    return -x


@triton.jit
def add(x, bias, out, n, alpha=1.0, FUNCTION: tl.constexpr = twice, BLOCK: tl.constexpr = 64):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = FUNCTION(tl.load(x + at, at < n)) * alpha
    if bias is not None:
        value += tl.load(bias + at, at < n)
    tl.store(out + at, value, at < n)


def no_wide_blocks_for_few(configs, positional, **keywords):
    n = (positional | keywords)["n"]
    return [each for each in configs if n >= 64 or each.kwargs["BLOCK"] == 32]


@triton.heuristics({"BLOCKS": lambda named: triton.cdiv(named["n"], 256)})
@triton.autotune(
    [triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 32}, num_warps=1)],
    key=["BLOCKS"],
    prune_configs_by={"early_config_prune": no_wide_blocks_for_few},
)
@triton.jit
def scale(x, out, n, BLOCKS: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, twice(tl.load(x + at, at < n)), at < n)


class Counting(Autotuner):
    runs = 0

    def run(self, *args, **kwargs):
        self.runs += 1
        return super().run(*args, **kwargs)


def counting(function):
    configs = [triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 32})]
    return Counting(function, function.arg_names, configs, ["n"], ["out"], None)


@counting
@triton.heuristics({"EVEN": lambda named: named["n"] % named["BLOCK"] == 0})
@triton.jit(do_not_specialize=["n"])
def total(x, out, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(x + at) if EVEN else tl.load(x + at, at < n, 0.0)))


@triton.autotune([triton.Config({"count": count}) for count in (32, 1, 3)], key=[])
@triton.jit
def repeat(out, count):
    for at in range(count):
        tl.store(out + tl.program_id(0) * count + at, 1.0)


repeat_more = triton.autotune([triton.Config({"count": 64})], key=[])(repeat.fn)


@triton.jit
def fill(out, shape, wide: tl.int64, precise: tl.float64, flag):
    at = tl.program_id(0) * shape[1] + tl.program_id(1) + tl.program_id(2) * shape[0] * shape[1]
    tl.store(out + at, tl.where(flag, wide + precise, 0).to(tl.float32))


@triton.jit
def store_after_the_last_kernel(out):
    tl.extra.cuda.gdc_wait()
    tl.store(out, tl.load(out) + 1)


def set_block(named):
    named["source"].block_shape = [named["ROWS"], 32]


@triton.autotune([triton.Config({"ROWS": 16}, pre_hook=set_block)], key=[])
@triton.jit
def copy_tiles(source, out, rows, ROWS: tl.constexpr):
    first = tl.program_id(0) * ROWS
    target = tl.make_tensor_descriptor(out, [rows, 32], [32, 1], [ROWS, 32])
    target.store([first, 0], source.load([first, 0]))
