"""The names of the command tasks, which are the tasks that are not steps of a build."""

from ..model import project

BUILD = "build"
DOCTOR = "doctor"
GC = "gc"
REPLAY = "replay"
TUNE = "tune"
BENCH = "bench"
REPORT = "report"
SHOW = "show"
PACK = "pack"
WHEEL = "wheel"
C_LIBRARY = "clib"

RESERVED = (DOCTOR, GC, REPLAY)
# A task of one of these names in dodo.py replaces kernmill's.
REPLACEABLE = (BUILD, TUNE, BENCH, REPORT, SHOW, PACK, WHEEL, C_LIBRARY)
PER_KERNEL = (TUNE, BENCH)  # these have a subtask NAME:KERNEL for each kernel
WITH_ARGUMENTS = (REPLAY, SHOW, PACK)  # these take the rest of the command line
# These are not doit targets, or a user's task that reads one would start the command.
OUTPUTS = {
    BENCH: project.BENCH_RESULTS,
    REPORT: project.REPORT_PAGE,
    PACK: project.KIT,
    WHEEL: project.DIST,
    C_LIBRARY: project.CLIB,
}
