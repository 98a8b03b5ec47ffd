"""The threads that an OpenMP variant is verified on, whatever the machine and the user have."""

import ctypes
import os
from collections.abc import Callable, Mapping

from kernmill_runtime.openmp import libraries_of

# The OpenMP team size for each run of a case on the CPU. The first two runs must agree to the bit.
TEAMS = (3, 3, 1, 4)
_ENVIRONMENT = {
    "OMP_NUM_THREADS": str(TEAMS[0]),
    "OMP_THREAD_LIMIT": "1024",
    "OMP_DYNAMIC": "false",
    "OMP_PROC_BIND": "false",
    # There may be fewer cores than threads, and other workers want them too.
    "OMP_WAIT_POLICY": "passive",
    "GOMP_SPINCOUNT": "0",
    "KMP_BLOCKTIME": "0",
}


def thread_variables(has_openmp: bool) -> Mapping[str, str]:
    """The variables that a verification's worker is started with."""
    return _ENVIRONMENT if has_openmp else {}


def team_setter(binary: str) -> Callable[[int], object] | None:
    """Returns a function that sets the team size, or None if the binary does not use OpenMP."""
    try:
        libraries = libraries_of(ctypes.CDLL(os.path.abspath(binary)))
    except OSError:  # the launch will say why
        return None

    def set_team(threads: int) -> None:
        for library in libraries:
            library.settings.omp_set_num_threads(threads)

    return set_team if libraries else None
