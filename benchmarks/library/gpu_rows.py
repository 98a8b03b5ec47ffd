"""softmax, layernorm and rmsnorm beside a copy and beside torch. No shape is in a config."""

from typing import Any

import torch
from torch.nn import functional

from benchmarks.helpers.gpu_timing import Call, check, input_sets, seconds_on_gpu
from benchmarks.helpers.tables import print_head, print_row, summary

LARGE_BYTES = 2**28
LENGTHS = (24, 50, 128, 333, 768, 1000, 4096, 5001, 14336, 32000, 50001, 128256, 250000)
SMALL = ((1, 4096), (64, 768), (4000, 40), (512, 1024), (32, 32000), (4, 151936))
MAX_ERROR = {"bfloat16": 2.5e-3, "float16": 4e-4, "float32": 1e-6}
KERNELS = ("softmax", "layernorm", "rmsnorm")


def ours(lib: Any, weight: Any, bias: Any) -> list[Call]:
    return [lib.softmax, lambda x: lib.layernorm(x, weight, bias), lambda x: lib.rmsnorm(x, weight)]


def peers(weight: Any, bias: Any) -> list[Call]:
    return [
        lambda x: torch.softmax(x, -1),
        lambda x: functional.layer_norm(x, weight.shape, weight, bias),
        lambda x: functional.rms_norm(x, weight.shape, weight, 1e-6),
    ]


def measure(lib: Any, m: int, n: int, name: str) -> list[tuple[float, float]]:
    """Prints a row. For each kernel, returns a copy's time and torch's over ours."""
    dtype = getattr(torch, name)
    sets = input_sets(lambda: [(3 * torch.randn(m, n, device="cuda")).to(dtype)])
    weight, bias = torch.randn(2, n, device="cuda").to(dtype)
    weight, bias, (x,) = weight.clone(), bias.clone(), sets[0]
    own_calls, exact_calls = ours(lib, weight, bias), peers(weight.double(), bias.double())
    for call, exact in zip(own_calls, exact_calls, strict=True):
        rounded = exact(x[-64:].double()).to(dtype)  # a long softmax has subnormal results
        check(call(x)[-64:], rounded.double(), MAX_ERROR[name])
    copy, *times = seconds_on_gpu([torch.clone, *own_calls, *peers(weight, bias)], sets)
    pairs = [(copy / own, theirs / own) for own, theirs in zip(times[:3], times[3:], strict=True)]
    cells = (
        f"{1e6 * own:.1f}, {share:.0%}, {ratio:.2f}"
        for own, (share, ratio) in zip(times[:3], pairs, strict=True)
    )
    print_row([f"{m} x {n}", f"{2 * x.nbytes / copy / 1e9:.0f}", *cells])
    return pairs


def compare(lib: Any) -> None:
    for name in MAX_ERROR:
        title = f"Rows of {name}: our µs, the share of a copy's speed, and the ratio to torch"
        print_head(title, ["m x n", "copy, GB/s", *KERNELS])
        size = getattr(torch, name).itemsize
        large = [measure(lib, LARGE_BYTES // size // n, n, name) for n in LENGTHS]
        small = [measure(lib, m, n, name) for m, n in SMALL]
        print()
        for place, kernel in enumerate(KERNELS):
            print(f"- {kernel}, large, beside a copy: {summary([row[place][0] for row in large])}")
            print(f"  Beside torch, all: {summary([row[place][1] for row in large + small])}")
