"""Tests a compiler for a C library, OpenMP and _Float16, in one run if it has them all."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...cache.result import Failure
from ...errors import BuildError
from ...execute.action import Job, Product
from ...execute.pool import describe_exit
from ..tools.process import run_tool
from .compiler_info import CompilerInfo, without_forced_includes
from .platforms import library_format

LIBRARIES, OPENMP, FLOAT16 = range(3)
_FIRST_LINK_SECONDS = 900  # zig first builds its own libraries for the platform
_SOURCES = {
    LIBRARIES: """
#include <math.h>
#include <stdint.h>
#ifdef __cplusplus
#include <new>
int *made(void) { return new int; }
#endif
double power(double x) { return exp(x); }
""",
    OPENMP: """
#include <omp.h>
void count(int *threads) {
#pragma omp parallel
    *threads = omp_get_num_threads();
}
""",
    # A compiler may define the type's macros but lack the type, as g++ 12 does for aarch64.
    FLOAT16: """
#ifdef __FLT16_MANT_DIG__
float halved(float x) { volatile _Float16 half = (_Float16)x; return (float)half / 2; }
#endif
""",
}


class ProbeKey(NamedTuple):
    compiler: str  # the digest of its programs
    command: Sequence[str]
    variables: Mapping[str, str]
    language: str
    openmp: bool
    flags: Sequence[str]
    is_zig: bool


def _first_error(job: Job[ProbeKey, CompilerInfo], features: list[int]) -> str | None:
    source, platform = f"{job.scratch}/probe", library_format(job.local_paths.system)
    Path(source).write_text("".join(_SOURCES[each] for each in features), encoding="ascii")
    status, output = run_tool(
        [
            *job.key.command,
            *("-O3", "-fPIC", *(["-fopenmp"] if OPENMP in features else [])),
            *("-x", job.key.language, source, "-x", "none"),
            *without_forced_includes(job.key.flags),
            *("-w", "-o", f"{job.scratch}/{platform.library}", *platform.link_flags),
        ]
    )
    if status not in (0, 1):
        raise BuildError(f"the compiler {describe_exit(status)} on a test program", output)
    lines = re.sub(rf"{re.escape(source)}[:\d]*:? ?", "", output).splitlines() or ["no message"]
    causes = (line for line in lines if re.search("error|cannot find|undefined", line))
    return next(causes, lines[-1]) if status else None


def probe(job: Job[ProbeKey, CompilerInfo]) -> Product[bool]:
    """Returns whether _Float16 works.

    A failure has the missing feature as its code. It is not cached, so installing that helps.
    """
    if job.key.is_zig:
        job.announce("zig's first link", _FIRST_LINK_SECONDS)
    needed = [LIBRARIES, OPENMP] if job.key.openmp else [LIBRARIES]
    folders = filter(os.path.isabs, job.local_paths.header_folders)
    headers = [f"{folder}/{name}" for folder in folders for name in ("math.h", "new", "omp.h")]
    if not (error := _first_error(job, [*needed, FLOAT16])):
        return Product(True, probed=headers)
    for count, feature in enumerate(needed, 1):
        if cause := _first_error(job, needed[:count]):
            return Product(Failure(cause, code=feature))
    if not _first_error(job, [*needed, FLOAT16]):  # a transient error must not alter binaries
        raise BuildError(f"the compiler failed once on a test program: {error}")
    return Product(False, probed=headers)
