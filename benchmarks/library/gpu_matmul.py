"""matmul beside cuBLAS. None of these shapes is in the config."""

import functools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from benchmarks.helpers.gpu_timing import Call, check, input_sets, seconds_on_gpu
from benchmarks.helpers.tables import RatioTable, summary

ACTIVATIONS: dict[str, Call] = {
    "none": lambda x: x,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
}


class Shape(NamedTuple):
    m: int
    n: int
    k: int
    is_transposed: bool = False  # b, as the weight of a linear layer is
    batch: tuple[int, ...] = ()

    def __str__(self) -> str:
        sizes = " x ".join(map(str, (*self.batch, self.m, self.n, self.k)))
        return f"{sizes}, b.T" if self.is_transposed else sizes


CUBES = [Shape(size, size, size) for size in (1024, 1536, 2048, 3072, 4096, 8192)]
# Of an 8B language model: q, k and v; the attention's output; up; down.
LAYERS = [(6144, 4096), (4096, 4096), (14336, 4096), (4096, 14336)]
MODEL = [Shape(m, n, k, True) for m in (16, 128, 512, 2048, 8192) for n, k in LAYERS]
OTHERS = [
    Shape(1000, 1000, 1000),
    Shape(3000, 5000, 2008),
    Shape(64, 4096, 4096),
    Shape(333, 4096, 4096),
    Shape(256, 256, 8192),
    Shape(512, 512, 64, batch=(64,)),
]
UNALIGNED = [
    Shape(1001, 1003, 1005),
    Shape(4097, 4095, 4099),
    Shape(1024, 50257, 768, True),
    Shape(16, 4099, 4097),
]
SOME = [Shape(2048, 2048, 2048, True), Shape(4096, 4096, 4096, True), *MODEL[1::5]]
FUSED = [Shape(16, 4096, 4096, True), Shape(4096, 4096, 1024), Shape(2048, 14336, 4096, True)]


def drawn_shapes(count: int) -> Iterator[Shape]:
    """Uniform on a log scale. In one shape of four, rows are aligned to only 16 bytes."""
    rng = random.Random(0)

    def size(least: int, most: int, step: int) -> int:
        return step * round(math.exp(rng.uniform(math.log(least), math.log(most))) / step)

    for number in range(count):
        step = 128 if number % 4 else 8
        yield Shape(
            size(8, 8192, 1), size(256, 12288, step), size(256, 8192, step), rng.random() < 0.5
        )


def operands(shape: Shape, dtype: Any) -> tuple[Any, Any]:
    m, n, k, is_transposed, batch = shape
    a, b = (
        torch.randn(*batch, *sizes, device="cuda").to(dtype)
        for sizes in ((m, k), (n, k) if is_transposed else (k, n))
    )
    return a, b.mT if is_transposed else b


def measure(
    shape: Shape, dtype: Any, ours: Call, peers: Sequence[Call], finish: Call = lambda x: x
) -> tuple[float, float]:
    """Our seconds, and those of the fastest peer."""
    sets = input_sets(functools.partial(operands, shape, dtype))
    a, b = sets[0]
    rows = slice(None, None, shape.m // 256 + 1)
    wanted = finish(a.double()[..., rows, :] @ b.double())
    check(ours(a, b)[..., rows, :], wanted, 4e-4 if dtype == torch.float16 else 2.5e-3)
    own, *theirs = seconds_on_gpu([ours, *peers], sets)
    return own, min(theirs)


def cells(shape: Shape, own: float, theirs: float) -> list[str]:
    flops = 2 * math.prod((*shape.batch, shape.m, shape.n, shape.k))
    return [f"{1e6 * own:.1f}", f"{1e6 * theirs:.1f}", f"{flops / own / 1e12:.0f}"]


def plain(lib: Any, title: str, shapes: Sequence[Shape], dtype: Any, peer: Call) -> list[float]:
    table = RatioTable(title, "m x n x k", "ours, µs", "cuBLAS, µs", "our TFLOP/s")
    for shape in shapes:
        own, theirs = measure(shape, dtype, lib.matmul, [peer])
        table.add(shape, *cells(shape, own, theirs), ratio=theirs / own)
    return table.close()


def fused_row(lib: Any, table: RatioTable, shape: Shape, activation: str) -> None:
    bias, activate = torch.randn(shape.n, device="cuda").bfloat16(), ACTIVATIONS[activation]
    peers = [lambda a, b: activate(torch.addmm(bias, a, b))]
    if activation in ("relu", "gelu_tanh"):  # cuBLASLt's own epilogues
        use_gelu = activation == "gelu_tanh"
        peers.append(lambda a, b: torch._addmm_activation(bias, a, b, use_gelu=use_gelu))
    own, theirs = measure(
        shape,
        torch.bfloat16,
        lambda a, b: lib.matmul(a, b, bias, activation=activation),
        peers,
        lambda product: activate(product + bias),
    )
    table.add(shape, activation, *cells(shape, own, theirs), ratio=theirs / own)


def compare(lib: Any) -> None:
    one = torch.ones((), device="cuda")

    def scaled_mm(a: Any, b: Any) -> Any:
        return torch._scaled_mm(a, b, one, one, out_dtype=torch.bfloat16)

    aligned = [*CUBES, *MODEL, *OTHERS]
    ratios = plain(lib, "matmul in bfloat16", aligned, torch.bfloat16, torch.matmul)
    ratios += plain(
        lib, "Rows that 16 bytes do not divide", UNALIGNED, torch.bfloat16, torch.matmul
    )
    print(f"\nBoth tables together: {summary(ratios)}")
    drawn = list(drawn_shapes(100))
    plain(lib, "Aligned shapes drawn at random, in bfloat16", drawn, torch.bfloat16, torch.matmul)
    plain(lib, "matmul in float16", SOME, torch.float16, torch.matmul)
    plain(lib, "matmul in float8, without fast accumulation", SOME, torch.float8_e4m3fn, scaled_mm)
    columns = "m x n x k", "activation", "ours, µs", "torch's best, µs", "our TFLOP/s"
    table = RatioTable("matmul with a bias and an activation, in bfloat16", *columns)
    for shape in FUSED:
        for activation in ACTIVATIONS:
            fused_row(lib, table, shape, activation)
    table.close()


def normal(*shape: int) -> Any:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def heads_of(batch: int, tokens: int, heads: int, d: int) -> Any:
    return normal(batch, tokens, heads, d).transpose(1, 2)


VIEWS: dict[str, Callable[[], tuple[Any, Any]]] = {
    "[8, 250, 4096] @ weight.T": lambda: (normal(8, 250, 4096), normal(4096, 4096).T),
    "[64, 1, 4096] @ weight.T": lambda: (normal(64, 1, 4096), normal(6144, 4096).T),
    "half of each row of [4, 512, 8192] @ weight": lambda: (
        normal(4, 512, 8192)[..., 4096:],
        normal(4096, 2048),
    ),
    "[8, 513, 1024][:, 1:] @ weight": lambda: (normal(8, 513, 1024)[:, 1:], normal(1024, 4096)),
    "q @ k.mT, of [4, 1024, 16, 64]": lambda: (
        heads_of(4, 1024, 16, 64),
        heads_of(4, 1024, 16, 64).mT,
    ),
    "weights @ v, of [4, 1024, 16, 128]": lambda: (
        normal(4, 16, 1024, 1024),
        heads_of(4, 1024, 16, 128),
    ),
    "[1024, 1024] @ [16, 1024, 512]": lambda: (normal(1024, 1024), normal(16, 1024, 512)),
    "[4096, 4096] @ [4096]": lambda: (normal(4096, 4096), normal(4096)),
}


def compare_views(lib: Any) -> None:
    table = RatioTable("matmul of views, in bfloat16", "operands", "ours, µs", "torch, µs")
    for name, make in VIEWS.items():
        sets = input_sets(make)
        a, b = sets[0]
        check(lib.matmul(a, b), a.double() @ b.double(), 2.5e-3)
        own, theirs = seconds_on_gpu([lib.matmul, torch.matmul], sets)
        table.add(name, f"{1e6 * own:.1f}", f"{1e6 * theirs:.1f}", ratio=theirs / own)
    table.close()
