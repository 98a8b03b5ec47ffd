import triton
import triton.language as tl


@triton.jit
def relu(x):
    return tl.maximum(x, 0)


def clear(named):
    if named["BLOCK"] == 64:
        named["scratch"].zero_()


def fitting(configs, named, **options):
    return [each for each in configs if each.kwargs["BLOCK"] <= named["n"]]


@triton.autotune(
    [triton.Config({"BLOCK": size}, pre_hook=clear) for size in (8, 16, 32, 64, 128)],
    key=["n", "LABEL"],
    reset_to_zero=["out"],
    prune_configs_by={"early_config_prune": fitting},
    cache_results=True,
)
@triton.heuristics({"EVEN": lambda named: named["n"] % named["BLOCK"] == 0})
@triton.jit
def total(
    x,
    out,
    scratch,
    n,
    BLOCK: tl.constexpr,
    EVEN: tl.constexpr,
    ACT: tl.constexpr,
    LABEL: tl.constexpr,
):
    tl.static_assert(BLOCK > 8)
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + lanes) if EVEN else tl.load(x + lanes, lanes < n, 0)
    tl.atomic_add(out, tl.sum(ACT(values)))


@triton.jit
def axpy(x, y, a, n, stride, BLOCK: tl.constexpr):
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    result = a * tl.load(x + lanes * stride, lanes < n) + tl.load(y + lanes, lanes < n)
    tl.store(y + lanes, result, lanes < n)


def set_block(named):
    named["source"].block_shape = [named["ROWS"], 16]


@triton.autotune([triton.Config({"ROWS": n}, pre_hook=set_block) for n in (8, 16)], key=[])
@triton.jit
def rows(source, pair, ROWS: tl.constexpr):
    block = source.load([tl.program_id(0) * ROWS, 0])
    tl.store(pair[0] + tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.sum(block, 1) * pair[1])
