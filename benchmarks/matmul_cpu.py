"""The bundle's float32 matmul beside NumPy's, on one thread. Build the bundle first."""

import argparse
import functools
import statistics
import time
from collections.abc import Callable, Sequence

import numpy as np
import threadpoolctl

import kernmill_runtime


def median_seconds(calls: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """The calls take turns, so that a busy neighbour slows them alike."""
    samples: list[list[float]] = [[] for _ in calls]
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(samples[0]) < 11:
        for call, times in zip(calls, samples, strict=True):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
    return [statistics.median(times[1:]) for times in samples]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundle", default="generated/bundle")
    parser.add_argument("--sizes", type=int, nargs="+", default=[256, 1024, 2048])
    parser.add_argument("--seconds", type=float, default=3)
    options = parser.parse_args()
    matmul = kernmill_runtime.load(options.bundle).matmul
    threadpoolctl.threadpool_limits(1)
    for blas in threadpoolctl.threadpool_info():
        print(
            f"NumPy {np.__version__} on {blas['internal_api']}, {blas.get('architecture')} kernels"
        )
    print(f"{'size':>6} {'ours':>8} {'NumPy':>8} {'ratio':>6}  (GFLOP/s)")
    random = np.random.default_rng(0)
    for size in options.sizes:
        a, b = (random.standard_normal((size, size), np.float32) for _ in range(2))
        np.testing.assert_allclose(matmul(a, b), a @ b, atol=1e-3)
        calls = [functools.partial(function, a, b) for function in (matmul, np.matmul)]
        ours, peer = (2 * size**3 / t / 1e9 for t in median_seconds(calls, options.seconds))
        variant = matmul.explain(a, b).variant
        print(f"{size:>6} {ours:>8.1f} {peer:>8.1f} {ours / peer:>6.2f}  {variant}")


if __name__ == "__main__":
    main()
