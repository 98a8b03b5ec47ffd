"""Loops in C. They are loaded into this process, so that they take turns with their peers."""

import ctypes
import os
import re
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kernmill.timing.timer import Sampler

from .arrays import Framework
from .rows import AbsentError, Setup

MATMUL_LOOP = """\
#include <shipped.h>
#include <stdbool.h>
#include <stddef.h>

/* Each call has five numbers: the addresses of a and b, and m, k and n. */
const char *run(const int64_t (*calls)[5], int count, void *out) {
    for (int i = 0; i < count; i++) {
        void *a = (void *)calls[i][0], *b = (void *)calls[i][1], *bias = NULL, *stream = NULL;
        int64_t batch = 1, m = calls[i][2], k = calls[i][3], n = calls[i][4];
        const char *activation = "none";
        bool a_transposed = false, b_transposed = false;
        if (CALL)
            return shipped_last_error();
    }
    return NULL;
}
"""
LAUNCH_LOOP = """\
typedef int Launch(void *, int, int, int, int, int, int, int, void *, void **, void **);
int run(Launch *launch, void *function, void **parameters, int calls) {
    int status = 0;
    for (int i = 0; !status && i < calls; i++)
        status = launch(function, 1, 1, 1, 128, 1, 1, 0, 0, parameters, 0);
    return status;
}
"""


def _compile(source: str, folder: Path, *flags: str) -> Any:
    compiler, output = shlex.split(os.environ.get("CC") or "cc"), folder / "loop.so"
    command = [*compiler, "-O2", "-shared", "-fPIC", "-xc", "-", "-o", str(output), *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return ctypes.CDLL(str(output)).run


def _address(array: Any) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data_ptr())


def matmul_sampler(
    setup: Setup, clib: Path, framework: Framework
) -> tuple[Any, Callable[[Iterator[Sequence[Any]]], Sampler]]:
    """A function that makes one call of the C library's matmul, and a maker of samplers."""
    name = "shipped_matmul_" + ("f16_f16_cuda" if setup.is_gpu else "f32_f32")
    if not (
        found := re.search(rf"\b{name}\((.*?)\);", (clib / "include/shipped.h").read_text(), re.S)
    ):
        raise AbsentError(f"the C library has no {name}")
    parameters = ", ".join(re.findall(r"(\w+)\s*(?:,|$)", found[1]))
    flags = f"-I{clib}/include", f"-L{clib}/lib", f"-Wl,-rpath,{clib}/lib", "-lshipped"
    run = _compile(MATMUL_LOOP.replace("CALL", f"{name}({parameters})"), setup.folder, *flags)
    run.argtypes, run.restype = (ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p), ctypes.c_char_p
    out = framework.matrix(4096, 4096).reshape(-1) * 0

    def seconds(batch: Sequence[Any]) -> float:
        calls = np.array([(_address(a), _address(b), *a.shape, b.shape[1]) for a, b in batch])
        arguments = calls.ctypes.data, len(calls), _address(out)
        framework.wait(out)
        start = time.perf_counter()
        error = run(*arguments)
        framework.wait(out)
        taken = time.perf_counter() - start
        assert not error, error
        return taken / len(batch)

    def once(a: Any, b: Any) -> Any:
        seconds([(a, b)])
        return out[: len(a) * b.shape[1]].reshape(len(a), -1)

    return once, lambda batches: lambda: seconds(next(batches))


def launch_sampler(
    setup: Setup, cubin: Path, values: Sequence[int], calls: int, wait: Callable[[], object]
) -> Sampler:
    """Launches one block of the cubin's `add` with nothing but cuLaunchKernel."""
    run, cuda = _compile(LAUNCH_LOOP, setup.folder), ctypes.CDLL("libcuda.so.1")
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cuModuleLoadData(ctypes.byref(module), cubin.read_bytes()) == 0
    assert cuda.cuModuleGetFunction(ctypes.byref(function), module, b"add") == 0
    cells = [ctypes.c_uint64(each) for each in values]

    def sample() -> float:
        parameters = (ctypes.c_void_p * len(cells))(*map(ctypes.addressof, cells))
        launch = cuda.cuLaunchKernel
        wait()
        start = time.perf_counter()
        status = run(launch, function, parameters, calls)
        taken = time.perf_counter() - start
        assert status == 0
        return taken / calls

    return sample
