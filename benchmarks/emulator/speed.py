"""How long the emulator takes for Triton's code, with all of its checks on.

The peer is Triton's own interpreter, which runs the same source with NumPy and checks nothing.
"""

import argparse
import os
import runpy
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import triton

from benchmarks.helpers.tables import print_head, print_row
from kernmill.emulator.memory import Region
from kernmill.emulator.program import Program
from kernmill.emulator.scheduler import run
from kernmill.emulator.startup import Geometry

KERNELS = Path(__file__).parents[2] / "tests/helpers/oracle_kernels.py"
ROUNDS = 5


def cases() -> dict[str, tuple[str, tuple[int, int, int], list[Any], dict[str, Any], Any]]:
    """By title: the function, its grid, its arguments and constants, and what it should write."""
    random = np.random.default_rng(0)
    found: dict[str, Any] = {}
    for size in (128, 512):
        a, b = random.integers(-4, 5, (2, size, size)).astype("float16")
        arguments = [a, b, np.zeros((size, size), "float32"), *[np.int32(size)] * 3]
        tiles = {"BM": 64, "BN": 64, "BK": 32, "PRECISION": "ieee"}
        grid = size // 64, size // 64, 1
        found[f"matmul, float16, {size}³"] = "matmul", grid, arguments, tiles, a.astype("f") @ b
    x = random.standard_normal((1024, 1024), "float32")
    arguments, wanted = [x, np.zeros_like(x), np.int32(1024)], np.exp(x) / np.exp(x).sum(1)[:, None]
    found["softmax, 1024 x 1024"] = "softmax", (1024, 1, 1), arguments, {"BLOCK": 1024}, wanted
    return found


class Tensor:
    """What Triton's interpreter needs of a tensor."""

    def __init__(self, array: Any) -> None:
        self.dtype, self.data_ptr = str(array.dtype), lambda: array.ctypes.data


def check(arguments: list[Any], wanted: Any) -> None:
    out = [each for each in arguments if each.ndim][-1]
    np.testing.assert_allclose(out, wanted, rtol=1e-5)
    out[...] = 0


def interpret(title: str) -> float:
    from triton.runtime.interpreter import GridExecutor

    name, grid, arguments, constants, wanted = cases()[title]
    GridExecutor._init_args_hst = lambda self, given, named: (given, named)  # all is on the host
    GridExecutor._restore_args_dev = lambda *given: None
    function, times = runpy.run_path(str(KERNELS))[name], []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        function[grid](*(Tensor(a) if a.ndim else int(a) for a in arguments), **constants)
        times.append(time.perf_counter() - started)
        check(arguments, wanted)
    return statistics.median(times)


def emulate(title: str, architecture: str) -> tuple[float, int]:
    """Each round loads and decodes anew."""
    name, grid, arguments, constants, wanted = cases()[title]
    function = runpy.run_path(str(KERNELS))[name]
    types = [f"*fp{8 * each.itemsize}" if each.ndim else "i32" for each in arguments]
    signature = dict(zip(function.arg_names, types + ["constexpr"] * len(constants), strict=True))
    hints = {(place,): [["tt.divisibility", 16]] for place in range(len(arguments))}
    source = triton.compiler.ASTSource(function, signature, constants, hints)
    target = triton.backends.compiler.GPUTarget("hip", architecture, 64)
    compiled = triton.compile(source, target, {"enable_fp_fusion": True})
    geometry = Geometry(grid, (64 * compiled.metadata.num_warps, 1, 1), compiled.metadata.shared)
    values = [(np.uint64(each.ctypes.data) if each.ndim else each).tobytes() for each in arguments]
    regions, times = [Region.of("a tensor", each) for each in arguments if each.ndim], []
    for _ in range(ROUNDS):
        started, program = time.perf_counter(), Program(compiled.asm["hsaco"])
        hidden = [bytes(8)] * (len(program.code.kernel(name).arguments) - len(values))
        instructions = run(program, name, geometry, values + hidden, regions)
        times.append(time.perf_counter() - started)
        check(arguments, wanted)
    return statistics.median(times), instructions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx942")
    parser.add_argument("--interpret", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.interpret:
        print(interpret(options.interpret))
        return
    columns = "kernel", "instructions of all waves", "emulator, s", "interpreter, s", "ratio"
    print_head(f"Triton {triton.__version__} for {options.target}", columns)
    for title in cases():
        seconds, instructions = emulate(title, options.target)
        command = [sys.executable, "-m", __spec__.name, "--interpret", title]
        theirs = float(subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "1"}))
        print_row(
            [
                title,
                f"{instructions:,}",
                f"{seconds:.3f}",
                f"{theirs:.3f}",
                f"{theirs / seconds:.2f}",
            ]
        )


if __name__ == "__main__":
    main()
