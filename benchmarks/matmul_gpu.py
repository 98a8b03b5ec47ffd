"""The bundle's bfloat16 matmul beside cuBLAS, through torch. Build the bundle first."""

import argparse
import statistics
from collections.abc import Callable
from typing import Any

import torch

import kernmill_runtime

CALLS_PER_SAMPLE = 20


def milliseconds(matmul: Callable[..., Any], pairs: list[tuple[Any, Any]]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    matmul(*pairs[-1])  # keeps the GPU busy while the first timed call is launched
    start.record()
    for call in range(CALLS_PER_SAMPLE):
        matmul(*pairs[call % len(pairs)])
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / CALLS_PER_SAMPLE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundle", default="generated/bundle")
    parser.add_argument("--sizes", type=int, nargs="+", default=[4096])
    parser.add_argument("--samples", type=int, default=30)
    options = parser.parse_args()
    matmul = kernmill_runtime.load(options.bundle).matmul
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    print(f"{'size':>6} {'ours':>8} {'cuBLAS':>8} {'ratio':>6}  (TFLOP/s)")
    for size in options.sizes:
        # Several pairs in turn, so that no call finds its inputs in L2.
        matrices = [torch.randn(size, size, device="cuda", dtype=torch.bfloat16) for _ in range(8)]
        pairs = list(zip(matrices[:4], matrices[4:], strict=True))
        a, b = pairs[0]
        exact = a.double() @ b.double()
        assert (matmul(a, b) - exact).norm() < 3e-3 * exact.norm()
        samples = [
            [milliseconds(function, pairs) for function in (matmul, torch.matmul)]
            for _ in range(options.samples + 1)
        ]
        medians = map(statistics.median, zip(*samples[1:], strict=True))
        ours, peer = (2 * size**3 / median / 1e9 for median in medians)
        variant = matmul.explain(a, b).variant
        print(f"{size:>6} {ours:>8.0f} {peer:>8.0f} {ours / peer:>6.2f}  {variant}")


if __name__ == "__main__":
    main()
