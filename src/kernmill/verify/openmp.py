"""Fixes the thread counts that an OpenMP variant is verified with, whatever the machine has."""

import ctypes
import os
from collections.abc import Callable

from kernmill_runtime.openmp import libraries_of

# The thread count for each run of a case. The first two runs must agree bit for bit.
THREAD_COUNTS = (3, 3, 1, 4)
# Those of the mixed cases, in turn. Work is often split in another way for each count.
MIXED_THREAD_COUNTS = (3, 2, 5, 4, 8, 1, 7, 6, 2, 4)
OPENMP_ENVIRONMENT = {  # what the worker that verifies such a variant is started with
    "OMP_NUM_THREADS": str(THREAD_COUNTS[0]),
    "OMP_THREAD_LIMIT": "1024",
    "OMP_DYNAMIC": "false",
    "OMP_PROC_BIND": "false",
    # There may be fewer cores than threads, and other workers want them too.
    "OMP_WAIT_POLICY": "passive",
    "GOMP_SPINCOUNT": "0",
    "KMP_BLOCKTIME": "0",
}


def thread_count_setter(binary: str) -> Callable[[int], object] | None:
    """Returns a function that sets the thread count, or None if the binary has no OpenMP."""
    try:
        libraries = libraries_of(ctypes.CDLL(os.path.abspath(binary)))
    except OSError:  # the launch will report the error
        return None

    def set_threads(threads: int) -> None:
        for library in libraries:
            library.settings.omp_set_num_threads(threads)

    return set_threads if libraries else None
