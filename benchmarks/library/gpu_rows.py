"""softmax, layernorm and rmsnorm beside a copy and beside torch. No shape is in a config."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from benchmarks.helpers.gpu_timing import Call, check, input_sets, seconds_on_gpu
from benchmarks.helpers.tables import print_head, print_row, summary

LARGE_BYTES = 2**28
LENGTHS = (24, 50, 128, 333, 768, 1000, 4096, 5001, 14336, 32000, 50001, 128256, 250000)
SMALL = ((1, 4096), (64, 768), (4000, 40), (512, 1024), (32, 32000), (4, 151936))
MAX_ERROR = {"bfloat16": 2.5e-3, "float16": 4e-4, "float32": 1e-6}
VIEWS = {
    "[8, 2049, 4096][:, 1:]": ((8, 2049, 4096), np.s_[:, 1:]),
    "[8, 2048, 48, 128][:, :, :32]": ((8, 2048, 48, 128), np.s_[:, :, :32]),
    "[4, 257, 50257][:, :-1]": ((4, 257, 50257), np.s_[:, :-1]),
    "[1024, 50304][:, :50257]": ((1024, 50304), np.s_[:, :50257]),
    "[64, 12, 256, 256][..., :197]": ((64, 12, 256, 256), np.s_[..., :197]),
    "[1000000, 64][:, :50]": ((1000000, 64), np.s_[:, :50]),
}
KERNELS = ("softmax", "layernorm", "rmsnorm")


def ours(lib: Any, weight: Any, bias: Any) -> list[Call]:
    return [lib.softmax, lambda x: lib.layernorm(x, weight, bias), lambda x: lib.rmsnorm(x, weight)]


def peers(weight: Any, bias: Any) -> list[Call]:
    return [
        lambda x: torch.softmax(x, -1),
        lambda x: functional.layer_norm(x, weight.shape, weight, bias),
        lambda x: functional.rms_norm(x, weight.shape, weight, 1e-6),
    ]


def random_rows(name: str, shape: tuple[int, ...], part: Any = ...) -> Any:
    return (3 * torch.randn(shape, device="cuda")).to(getattr(torch, name))[part]


def copy_as_many_bytes(x: Any) -> Any:
    return x.as_strided([x.numel()], [1], 0).clone()


def measure(lib: Any, label: str, make: Callable[[], Any], name: str) -> list[tuple[float, float]]:
    """Prints a row. For each kernel, returns a copy's time and torch's over ours.

    The copy is that of a contiguous tensor of the same size.
    """
    dtype = getattr(torch, name)
    sets = input_sets(lambda: [make()])
    (x,) = sets[0]
    weight, bias = torch.randn(2, x.shape[-1], device="cuda").to(dtype)
    weight, bias = weight.clone(), bias.clone()
    own_calls, exact_calls = ours(lib, weight, bias), peers(weight.double(), bias.double())
    for call, exact in zip(own_calls, exact_calls, strict=True):
        rounded = exact(x[-64:].double()).to(dtype)  # a long softmax has subnormal results
        check(call(x)[-64:], rounded.double(), MAX_ERROR[name])
    copy, *times = seconds_on_gpu([copy_as_many_bytes, *own_calls, *peers(weight, bias)], sets)
    pairs = [(copy / own, theirs / own) for own, theirs in zip(times[:3], times[3:], strict=True)]
    cells = (
        f"{1e6 * own:.1f}, {share:.0%}, {ratio:.2f}"
        for own, (share, ratio) in zip(times[:3], pairs, strict=True)
    )
    print_row([label, f"{2 * x.nbytes / copy / 1e9:.0f}", *cells])
    return pairs


def measure_matrix(lib: Any, m: int, n: int, name: str) -> list[tuple[float, float]]:
    return measure(lib, f"{m} x {n}", functools.partial(random_rows, name, (m, n)), name)


def compare_views(lib: Any) -> None:
    title = "Views of bfloat16: our µs, the share of a copy's speed, and the ratio to torch"
    print_head(title, ["view", "copy, GB/s", *KERNELS])
    for label, (shape, part) in VIEWS.items():
        measure(lib, label, functools.partial(random_rows, "bfloat16", shape, part), "bfloat16")


def compare(lib: Any) -> None:
    for name in MAX_ERROR:
        title = f"Rows of {name}: our µs, the share of a copy's speed, and the ratio to torch"
        print_head(title, ["m x n", "copy, GB/s", *KERNELS])
        size = getattr(torch, name).itemsize
        large = [measure_matrix(lib, LARGE_BYTES // size // n, n, name) for n in LENGTHS]
        small = [measure_matrix(lib, m, n, name) for m, n in SMALL]
        print()
        for place, kernel in enumerate(KERNELS):
            print(f"- {kernel}, large, beside a copy: {summary([row[place][0] for row in large])}")
            print(f"  Beside torch, all: {summary([row[place][1] for row in large + small])}")
