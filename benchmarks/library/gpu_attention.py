"""attention beside the flash and cuDNN backends of torch. None of these shapes is in the config."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from benchmarks.helpers.gpu_timing import Call, check, input_sets, seconds_on_gpu
from benchmarks.helpers.tables import RatioTable, summary


class Shape(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    lq: int
    lk: int
    d: int
    causal: bool

    def __str__(self) -> str:
        heads = f"{self.heads}/{self.kv_heads}" if self.kv_heads < self.heads else self.heads
        length = f"{self.lq}/{self.lk}" if self.lk != self.lq else self.lq
        sizes = f"{self.batch} x {heads} x {length} x {self.d}"
        return f"{sizes}, causal" if self.causal else sizes


# 16,384 tokens of width 2,048.
EVEN = [
    Shape(16384 // length, 2048 // d, 2048 // d, length, length, d, causal)
    for d in (64, 128)
    for causal in (False, True)
    for length in (512, 2048, 8192)
]
OTHERS = [
    Shape(2, 32, 8, 4096, 4096, 128, True),
    Shape(1, 32, 8, 1000, 1000, 128, True),
    Shape(3, 28, 4, 3001, 3001, 128, False),
    Shape(8, 12, 12, 1024, 1024, 64, True),
    Shape(64, 12, 12, 197, 197, 64, False),
    Shape(2, 20, 20, 4096, 77, 64, False),
    Shape(16, 32, 8, 1, 4000, 128, False),
    Shape(1, 32, 8, 1, 30000, 128, False),
]
VIEWS = [
    Shape(8, 12, 12, 1024, 1024, 64, True),
    Shape(64, 12, 12, 197, 197, 64, False),
    Shape(8, 16, 16, 2048, 2048, 128, False),
    Shape(2, 32, 8, 4096, 4096, 128, True),
    Shape(1, 32, 8, 1000, 1000, 128, True),
    Shape(16, 32, 8, 1, 4000, 128, False),
    Shape(4, 32, 8, 3, 8000, 128, False),
]


def with_backend(backend: Any, causal: bool, q: Any, k: Any, v: Any) -> Any:
    with sdpa_kernel(backend):
        is_grouped = k.shape[1] < q.shape[1]
        return scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=is_grouped)


def add_row(lib: Any, table: RatioTable, shape: Shape, dtype: Any) -> float:
    """Returns cuDNN's time over ours."""
    batch, heads, kv_heads, lq, lk, d, causal = shape

    def operands() -> list[Any]:
        sizes = (heads, lq), (kv_heads, lk), (kv_heads, lk)
        return [torch.randn(batch, *each, d, device="cuda").to(dtype) for each in sizes]

    ours = functools.partial(lib.attention, causal=causal)
    sets = input_sets(operands)
    last_head = (each[-1:, -1:].double() for each in sets[0])
    wanted = with_backend(SDPBackend.MATH, causal, *last_head)
    check(ours(*sets[0])[-1:, -1:], wanted, 4e-4 if dtype == torch.float16 else 3e-3)
    backends = SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION
    peers = (functools.partial(with_backend, backend, causal) for backend in backends)
    own, flash, cudnn = seconds_on_gpu([ours, *peers], sets)
    rate = batch * heads * lq * lk * d * (2 if causal else 4) / own / 1e12
    times = (f"{1e6 * seconds:.1f}" for seconds in (own, flash, cudnn))
    table.add(shape, *times, f"{rate:.0f}", f"{cudnn / own:.2f}", ratio=flash / own)
    return cudnn / own


def tabulate(lib: Any, shapes: Sequence[Shape], name: str) -> None:
    times = "ours, µs", "flash, µs", "cuDNN, µs"
    columns = "batch x heads x length x d", *times, "our TFLOP/s", "ratio to cuDNN"
    table = RatioTable(f"attention in {name}, beside torch's flash backend", *columns)
    to_cudnn = [add_row(lib, table, shape, getattr(torch, name)) for shape in shapes]
    table.close()
    print(f"Beside cuDNN: {summary(to_cudnn)}")


def compare(lib: Any) -> None:
    tabulate(lib, [*EVEN, *OTHERS], "bfloat16")
    tabulate(lib, EVEN[1::3], "float16")


def model_operands(shape: Shape) -> list[Any]:
    """q, k, v and out in the order [batch, tokens, heads, d]. Where the lengths agree, q, k and v
    are slices of one projection. Otherwise k and v are the start of a longer cache."""
    batch, heads, kv_heads, lq, lk, d, _ = shape

    def tokens_first(tokens: int, count: int) -> Any:
        values = torch.randn(batch, tokens, count, d, device="cuda", dtype=torch.bfloat16)
        return values.transpose(1, 2)

    q, k, v = tokens_first(lq, heads + 2 * kv_heads).split([heads, kv_heads, kv_heads], 1)
    if lk != lq:
        k, v = (tokens_first(lk + 96, kv_heads)[:, :, :lk] for _ in "kv")
    return [q, k, v, tokens_first(lq, heads)]


def add_view_row(lib: Any, table: RatioTable, shape: Shape) -> None:
    ours = functools.partial(lib.attention, causal=shape.causal)
    cudnn = functools.partial(with_backend, SDPBackend.CUDNN_ATTENTION, shape.causal)
    views = input_sets(functools.partial(model_operands, shape))
    sets = [[*each, *(view.contiguous() for view in each)] for each in views]
    q, k, v, out = views[0]
    last_head = (each[-1:, -1:].double() for each in (q, k, v))
    wanted = with_backend(SDPBackend.MATH, shape.causal, *last_head)
    check(ours(q, k, v, out=out)[-1:, -1:], wanted, 3e-3)
    calls: list[Call] = [
        lambda *each: ours(*each[:3], out=each[3]),
        lambda *each: ours(*each[4:7], out=each[7]),
        lambda *each: cudnn(*each[:3]),
    ]
    times = seconds_on_gpu(calls, sets)
    table.add(shape, *(f"{1e6 * seconds:.1f}" for seconds in times), ratio=times[2] / times[0])


def compare_views(lib: Any) -> None:
    title = "attention on views of [batch, tokens, heads, d], in bfloat16, beside cuDNN"
    times = "ours, µs", "ours if contiguous, µs", "cuDNN, µs"
    table = RatioTable(title, "batch x heads x length x d", *times)
    for shape in VIEWS:
        add_view_row(lib, table, shape)
    table.close()
