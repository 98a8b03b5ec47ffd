"""matmul beside the faster of NumPy and torch. None of these shapes is among the tuned ones."""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.helpers.cpu_timing import seconds_on_cpu
from benchmarks.helpers.tables import print_head, print_row, print_summary
from benchmarks.library.peak import peak_gflops
from kernmill_runtime import Library


class Shape(NamedTuple):
    m: int
    n: int
    k: int
    transposed: str = ""  # which of a and b
    batch: tuple[int, ...] = ()

    def __str__(self) -> str:
        words = [f"{self.m} x {self.n} x {self.k}", *(f"{name}.T" for name in self.transposed)]
        return ", ".join(words + [f"batch {count}" for count in self.batch])

    def gflop(self) -> float:
        return 2 * self.m * self.n * self.k * int(np.prod(self.batch)) / 1e9


SHAPES = [
    *(Shape(size, size, size) for size in (32, 64, 128, 256, 512, 1024, 2048)),
    Shape(97, 101, 103),
    Shape(301, 523, 777),
    Shape(1, 2304, 768),
    Shape(1, 4096, 4096),
    Shape(8, 3072, 768),
    Shape(32, 768, 3072),
    Shape(128, 4096, 1024),
    Shape(512, 3072, 768),
    Shape(1, 4096, 1024, "b"),
    Shape(16, 3072, 768, "b"),
    Shape(256, 1024, 1024, "b"),
    Shape(768, 768, 512, "a"),
    Shape(4096, 1, 1024),
    Shape(8192, 16, 256),
    Shape(16384, 64, 64),
    Shape(1024, 1024, 16),
    Shape(48, 48, 16384),
    Shape(128, 128, 64, "b", (12,)),
]


def operands(shape: Shape, dtype: str) -> list[Any]:
    random, found = np.random.default_rng(0), []
    for name, sizes in (("a", (shape.m, shape.k)), ("b", (shape.k, shape.n))):
        stored = (*shape.batch, *(sizes[::-1] if name in shape.transposed else sizes))
        values = random.integers(-128, 128, stored) if dtype == "int8" else random.random(stored)
        array = values.astype(dtype)
        found.append(array.swapaxes(-1, -2) if name in shape.transposed else array)
    return found


def compare_floats(lib: Library, dtype: str) -> None:
    peak = peak_gflops() * 4 / np.dtype(dtype).itemsize
    title = f"matmul, {dtype}, in GFLOP/s; the measured peak is {peak:.0f}"
    print_head(title, ["m x n x k", "kernmill", "NumPy", "torch", "ratio", "of the peak"])
    ratios = []
    for shape in SHAPES:
        a, b = operands(shape, dtype)
        np.testing.assert_allclose(lib.matmul(a, b), a @ b, rtol=1e3 * np.finfo(dtype).eps)
        # torch gets tensors from its own allocator, which aligns them better than NumPy's.
        tensors = [torch.from_numpy(each).clone() for each in (a, b)]
        calls = [functools.partial(function, a, b) for function in (lib.matmul, np.matmul)]
        times = seconds_on_cpu([*calls, functools.partial(torch.matmul, *tensors)])
        rates = [shape.gflop() / seconds for seconds in times]
        ratios.append(rates[0] / max(rates[1:]))
        cells = [f"{rate:.1f}" for rate in rates]
        print_row([shape, *cells, f"{ratios[-1]:.2f}", f"{rates[0] / peak:.0%}"])
    print_summary(ratios)
    compare_views(lib, dtype)


def views(dtype: str) -> dict[str, tuple[Any, Any]]:
    def draw(*shape: int) -> Any:
        return np.random.default_rng(0).random(shape).astype(dtype)

    q, k, v = draw(4, 128, 3, 12, 64).transpose(2, 0, 3, 1, 4)
    cache = draw(12, 1024, 64)[:, :300]
    return {
        "[16, 32, 768] @ [768, 768]": (draw(16, 32, 768), draw(768, 768)),
        "x[:, 1:] of [8, 129, 768] @ [768, 768]": (draw(8, 129, 768)[:, 1:], draw(768, 768)),
        "x[:, -1] of [32, 16, 768] @ [768, 768]": (draw(32, 16, 768)[:, -1], draw(768, 768)),
        "q @ k.mT, of one [4, 128, 3, 12, 64]": (q, k.swapaxes(-1, -2)),
        "[4, 12, 128, 128] @ v, of the same": (draw(4, 12, 128, 128), v),
        "[12, 1, 64] @ 300 keys of a cache": (draw(12, 1, 64), cache.swapaxes(-1, -2)),
    }


def compare_views(lib: Library, dtype: str) -> None:
    columns = ["operands", "kernmill", "NumPy", "torch", "ratio", "of our speed without gaps"]
    print_head(f"matmul on views, {dtype}, in µs", columns)
    ratios = []
    for name, (a, b) in views(dtype).items():
        np.testing.assert_allclose(lib.matmul(a, b), a @ b, rtol=1e3 * np.finfo(dtype).eps)
        calls = [
            functools.partial(lib.matmul, a, b),
            functools.partial(np.matmul, a, b),
            functools.partial(torch.matmul, torch.from_numpy(a), torch.from_numpy(b)),
            functools.partial(lib.matmul, a.copy("K"), b.copy("K")),
        ]
        *times, dense = seconds_on_cpu(calls)
        ratios.append(min(times[1:]) / times[0])
        cells = [f"{seconds * 1e6:,.1f}" for seconds in times]
        print_row([name, *cells, f"{ratios[-1]:.2f}", f"{dense / times[0]:.0%}"])
    print_summary(ratios)


def compare_int8(lib: Library) -> None:
    print_head("matmul, int8, in GOP/s", ["m x n x k", "int8", "our float32", "ratio"])
    ratios = []
    for shape in SHAPES:
        pairs = [operands(shape, dtype) for dtype in ("int8", "float32")]
        a, b = (each.astype(float) for each in pairs[0])
        assert np.array_equal(lib.matmul(*pairs[0]), a @ b)
        times = seconds_on_cpu([functools.partial(lib.matmul, *pair) for pair in pairs], rounds=5)
        ratios.append(times[1] / times[0])
        rates = [f"{shape.gflop() / seconds:.1f}" for seconds in times]
        print_row([shape, *rates, f"{ratios[-1]:.2f}"])
    print_summary(ratios)


compare_float32 = functools.partial(compare_floats, dtype="float32")
compare_float64 = functools.partial(compare_floats, dtype="float64")
