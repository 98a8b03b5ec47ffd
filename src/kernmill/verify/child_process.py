"""Runs a call that may crash or take long in a copy of this process, on Linux."""

import concurrent.futures
import faulthandler
import os
import resource
import signal
import warnings
from collections.abc import Callable
from pathlib import Path

_IDLE_FACTOR = 10  # a child that waits forever uses no CPU time, so the clock limits it too
_MORE_BYTES = 1 << 30
OUT_OF_TIME = (-signal.SIGPROF, -signal.SIGALRM)


def _limit_memory() -> None:
    """A kernel that allocates a copy of a huge tensor then fails, and leaves the machine alone."""
    data = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or soft > data + _MORE_BYTES:
        resource.setrlimit(resource.RLIMIT_DATA, (data + _MORE_BYTES, hard))


def run_in_child(function: Callable[[], object], cpu_seconds: float) -> int:
    """Returns 0 if the function returned, 1 if it raised, or else the negated signal."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about the threads of BLAS and OpenMP
        child = os.fork()
    if child:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        _limit_memory()
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        for number in OUT_OF_TIME:
            signal.signal(-number, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        signal.setitimer(signal.ITIMER_REAL, _IDLE_FACTOR * cpu_seconds)
        # OpenMP would wait for this thread's pool, which a fork does not copy. A new one has none.
        concurrent.futures.ThreadPoolExecutor(1).submit(function).result()
        os._exit(0)
    finally:
        os._exit(1)
