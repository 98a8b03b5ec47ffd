"""The most multiply-adds that this machine's cores do, with no memory to wait for."""

import functools
import os

import numpy as np

import kernmill
from kernmill.model.targets import find_target
from kernmill.timing.cpu import CpuTimer
from kernmill.timing.timer import TimedCall

_CHAINS, _ROUNDS = 12, 1 << 17
_SOURCE = """
typedef float vector __attribute__((vector_size({{ target.vector_bytes }})));

{{ signature }} {
#pragma omp parallel for
    for (int64_t thread = 0; thread < threads; thread++) {
        volatile float half = 0.5f;
        vector factor = half - (vector){0}, chains[{{ chains }}], total = {0};
        for (int i = 0; i < {{ chains }}; i++)
            chains[i] = starts[thread] + factor * (float)i;
        for (int round = 0; round < {{ rounds }}; round++)
            _Pragma("GCC unroll 16") for (int i = 0; i < {{ chains }}; i++)
                chains[i] = chains[i] * factor + factor;
        for (int i = 0; i < {{ chains }}; i++)
            total += chains[i];
        __asm__ volatile("" : "+m"(total)); /* so that every lane is computed */
        limits[thread] = total[0] / {{ chains }};
    }
}
"""


@functools.cache
def peak_gflops() -> float:
    """In float32, on as many threads as OMP_NUM_THREADS says. It is the best of several tries."""
    tunables = {"chains": _CHAINS, "rounds": _ROUNDS}
    config = {
        "inputs": {"starts": "float32[threads]"},
        "outputs": {"limits": "float32[threads]"},
        "requires": "threads <= 1024",
        "reference": lambda starts: np.ones_like(starts),
        "implementations": {
            "chains": {"backend": "c", "source": _SOURCE, "openmp": True, "tunables": tunables}
        },
    }
    threads, lanes = int(os.environ["OMP_NUM_THREADS"]), find_target("host").vector_bytes // 4
    kernel = kernmill.build(config, name="peak").peak
    call = functools.partial(kernel, np.zeros(threads, np.float32))
    sampler = CpuTimer().isolated_sampler([TimedCall(call)])
    seconds = min(sampler() for _ in range(20))
    return 2 * _CHAINS * _ROUNDS * lanes * threads / seconds / 1e9
