"""What a call costs on the CPU beside np.add, and what a million shapes do to that."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

import kernmill_runtime
from adding import build_bundle, interleaved, nanoseconds
from kernmill_runtime.cpu import cpu
from kernmill_runtime.native import extension

PAIRS = {
    "with out=": ("lib.add(x, y, out=out)", "np.add(x, y, out=out)"),
    "allocating": ("lib.add(x, y)", "np.add(x, y)"),
}


def compare(lib: kernmill_runtime.Library) -> None:
    x, y, out = np.random.default_rng(0).standard_normal((3, 16), np.float32)
    names = {"lib": lib, "np": np, "x": x, "y": y, "out": out}
    assert np.array_equal(lib.add(x, y), x + y)
    for label, (ours, peer) in PAIRS.items():
        times = interleaved({each: nanoseconds(each, names, 2000) for each in (ours, peer)})
        ratio = times[ours] / times[peer]
        print(f"{label:<12} {times[ours]:>7.0f} ns   np.add {times[peer]:.0f} ns   {ratio:.2f}x")


def flood(lib: kernmill_runtime.Library, shapes: int) -> None:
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
    options = parser.parse_args()
    print(f"{cpu().model}, NumPy {np.__version__}, {'extension' if extension else 'ctypes'}")
    with tempfile.TemporaryDirectory() as folder:
        lib = kernmill_runtime.load(build_bundle(Path(folder, "project"), "host"))
        compare(lib)
        if options.shapes:
            flood(lib, options.shapes)
            compare(lib)


if __name__ == "__main__":
    main()
