"""The names of the tasks that are no step of a build."""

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

# A dodo.py may have tasks of these names, and they then replace kernmill's.
REPLACEABLE = (TUNE, BENCH, REPORT, SHOW, PACK, WHEEL, C_LIBRARY)
PER_KERNEL = (TUNE, BENCH)
