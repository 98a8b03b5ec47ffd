"""What a call costs on the CPU beside np.add and torch.add, also after a million shapes."""

import argparse
import resource
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import kernmill_runtime
from benchmarks.helpers.cpu_timing import statement_sampler
from benchmarks.helpers.tiny_kernels import build_bundle
from kernmill.timing.interleaved_timing import time_all
from kernmill_runtime.cpu import cpu
from kernmill_runtime.native import extension

CALLS = {"with out=": "add(x, y, out=out)", "allocating": "add(x, y)"}


def print_pair(
    label: str, call: str, lib: kernmill_runtime.Library, peer: Any, *arrays: Any
) -> None:
    names = {"lib": lib, "peer": peer, **dict(zip(("x", "y", "out"), arrays, strict=False))}
    samplers = [statement_sampler(f"{owner}.{call}", names, 2000) for owner in ("lib", "peer")]
    ours, theirs = (timing.seconds * 1e9 for timing in time_all(samplers, 200))
    print(
        f"{label:<15}{ours:>7.0f} ns   {peer.__name__}.add {theirs:.0f} ns   {ours / theirs:.2f}x"
    )


def compare(lib: kernmill_runtime.Library) -> None:
    x, y, out = np.random.default_rng(0).standard_normal((3, 16), np.float32)
    assert np.array_equal(lib.add(x, y), x + y)
    for label, call in CALLS.items():
        print_pair(label, call, lib, np, x, y, out)


def compare_with_torch(lib: kernmill_runtime.Library) -> None:
    import torch

    x, y, out = (torch.randn(16) for _ in range(3))
    assert torch.equal(lib.add(x, y), x + y)
    for label, call in CALLS.items():
        print_pair(label, call, lib, torch, x, y, out)
    print_pair("under autograd", CALLS["allocating"], lib, torch, x, y.requires_grad_())


def call_many_shapes(lib: kernmill_runtime.Library, shapes: int) -> None:
    """Calls a kernel whose work does not grow, with a new shape every time."""
    memory = np.ones(shapes + 1, np.float32)
    print(f"{'shapes':>10} {'us a call':>10} {'peak MB':>8}")
    for tenth in range(10):
        start, first = time.perf_counter(), tenth * shapes // 10
        for length in range(first, first + shapes // 10):
            lib.last(memory[: length + 1])
        each = (time.perf_counter() - start) / (shapes // 10) * 1e6
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{first + shapes // 10:>10,} {each:>10.1f} {peak:>8.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=0, help="how many different ones to call")
    parser.add_argument("--torch", action="store_true", help="also call with torch's tensors")
    options = parser.parse_args()
    print(f"{cpu().model}, NumPy {np.__version__}, {'extension' if extension else 'ctypes'}")
    with tempfile.TemporaryDirectory() as folder:
        lib = kernmill_runtime.load(build_bundle(Path(folder, "project"), "host"))
        compare(lib)
        if options.shapes:
            call_many_shapes(lib, options.shapes)
            compare(lib)
        if options.torch:
            compare_with_torch(lib)


if __name__ == "__main__":
    main()
