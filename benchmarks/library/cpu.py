"""The library's CPU kernels beside NumPy and torch, on one thread and on all.

It needs torch, and the bundle that `./run` builds. The tables are Markdown.
"""

import argparse
import importlib
import os
import subprocess
import sys

import kernmill_runtime
from kernmill.util.text import count
from kernmill_runtime.cpu import cpu

# A module and its function, which is imported only once the number of threads is set.
PARTS = {
    "float32": ("cpu_matmul", "compare_float32"),
    "float64": ("cpu_matmul", "compare_float64"),
    "int8": ("cpu_matmul", "compare_int8"),
    "conv2d": ("cpu_conv2d", "compare"),
    "rows": ("cpu_rows", "compare"),
}
# These would keep a peer from its best kernels, or from the threads that all others get.
PEER_LIMITS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def describe_peers(threads: int) -> None:
    import numpy
    import threadpoolctl
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    print(f"\n## {cpu().model}, {count(threads, 'thread')}\n")
    print(f"NumPy {numpy.__version__}, torch {torch.__version__}")
    for pool in threadpoolctl.threadpool_info():
        kernels = f", {pool['architecture']} kernels" if "architecture" in pool else ""
        print(f"- {pool['prefix']}: {pool['num_threads']} threads{kernels}")
        assert pool["num_threads"] == threads


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--threads", type=int, help="this many only")
    parser.add_argument("--bundle", default="generated/bundle")
    options = parser.parse_args()
    is_limited = os.environ.keys() & PEER_LIMITS
    if os.environ.get("OMP_NUM_THREADS") == str(options.threads) and not is_limited:
        describe_peers(options.threads)
        lib = kernmill_runtime.load(options.bundle)
        for module, function in map(PARTS.__getitem__, options.parts):
            getattr(importlib.import_module(f"{__package__}.{module}"), function)(lib)
        return
    # Libraries read the number of threads when they are loaded, so each number gets a process.
    environment = {name: value for name, value in os.environ.items() if name not in PEER_LIMITS}
    # Its idle threads then spin for 2^25 cycles, not 2^28, and the next turn need not wait so long.
    environment["OPENBLAS_THREAD_TIMEOUT"] = "25"
    counts = {options.threads} if options.threads else {1, len(os.sched_getaffinity(0))}
    for threads in map(str, sorted(counts)):
        command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--threads", threads]
        subprocess.run(command, env=environment | {"OMP_NUM_THREADS": threads}, check=True)


if __name__ == "__main__":
    main()
