"""What a launch with three torch tensors costs the host, beside cuLaunchKernel and torch.add."""

import ctypes
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import kernmill_runtime
from benchmarks.helpers.cpu_timing import statement_sampler
from benchmarks.helpers.tiny_kernels import build_bundle
from kernmill.timing.interleaved_timing import time_all
from kernmill_runtime.cuda import gpu

CALLS = 200  # few enough that the driver's queue never fills
LENGTH = 1024

BARE_LOOP = """\
#include <time.h>
typedef int Launch(void *, int, int, int, int, int, int, int, void *, void **, void **);
double nanoseconds(Launch *launch, void *function, void **parameters, int calls) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < calls; i++)
        if (launch(function, 1, 1, 1, 128, 1, 1, 0, 0, parameters, 0))
            return -1;
    clock_gettime(CLOCK_MONOTONIC, &end);
    return ((end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec) / calls;
}
"""


def bare_launches(cubin: Path, tensors: list[Any], folder: str) -> Callable[[], float]:
    """The same binary, loaded as a plain module and launched from a loop in C."""
    command = [os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", "-xc", "-", "-o", "bare.so"]
    subprocess.run(command, input=BARE_LOOP, text=True, cwd=folder, check=True)
    loop, cuda = ctypes.CDLL(f"{folder}/bare.so").nanoseconds, ctypes.CDLL("libcuda.so.1")
    loop.restype = ctypes.c_double
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cuModuleLoadData(ctypes.byref(module), cubin.read_bytes()) == 0
    assert cuda.cuModuleGetFunction(ctypes.byref(function), module, b"add") == 0
    cells = [ctypes.c_uint64(each) for each in (*(t.data_ptr() for t in tensors), LENGTH, 0, 0)]

    def sample() -> float:
        parameters = (ctypes.c_void_p * len(cells))(*map(ctypes.addressof, cells))
        torch.cuda.synchronize()
        taken = float(loop(cuda.cuLaunchKernel, function, parameters, CALLS))
        assert taken > 0
        return taken / 1e9

    return sample


def main() -> None:
    x, y, out = (torch.randn(LENGTH, device="cuda") for _ in range(3))
    print(f"{gpu(0).description}, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        bundle = build_bundle(Path(folder, "project"), gpu(0).architecture)
        lib = kernmill_runtime.load(bundle)
        (cubin,) = bundle.glob(f"add/{lib.add.explain(x, y).variant}.*.cubin")
        bare = bare_launches(cubin, [x, y, out], folder)
        bare()
        assert torch.equal(out, x + y)
        assert torch.equal(lib.add(x, y), out)
        names = {"lib": lib, "torch": torch, "x": x, "y": y, "out": out}
        statements = ("lib.add(x, y, out=out)", "lib.add(x, y)", "torch.add(x, y)")
        wait = "torch.cuda.synchronize()"
        samplers = [statement_sampler(each, names, CALLS, wait) for each in statements]
        timings = zip(
            ("cuLaunchKernel", *statements), time_all([bare, *samplers], 500), strict=True
        )
    times = {name: timing.seconds * 1e6 for name, timing in timings}
    for ours, peer in ((statements[0], "cuLaunchKernel"), statements[1:]):
        figures = f"{times[ours]:.2f} us   {peer} {times[peer]:.2f} us"
        print(f"{ours:<24} {figures}   {times[ours] / times[peer]:.2f}x")


if __name__ == "__main__":
    main()
