"""Facts about this machine that are cheap enough to read in a no-op build."""

import functools
import gc
import importlib.machinery
import importlib.util
import os
import re
import sys
from collections.abc import Mapping

from .files import digest_json, entries, read_or_none

SCHEDULER = "KERNMILL_SCHEDULER"
_AT_ONCE_ON_A_CLUSTER = 64
_CPU_FIELDS = (b"vendor_id", b"model", b"cpu family", b"flags", b"Features", b"CPU part")


@functools.cache
def _cpu_quota() -> int | None:
    """Loads only the runtime's `quota` module. Importing the package would slow a no-op build."""
    package = importlib.util.find_spec("kernmill_runtime")
    assert package
    spec = importlib.machinery.PathFinder.find_spec("quota", package.submodule_search_locations)
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    quota: int | None = module.cpu_quota()
    return quota


def _allowed_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def cores() -> int:
    """How many cores this process can use, given its affinity and a container's CPU quota."""
    return min(_allowed_cores(), _cpu_quota() or sys.maxsize)


def quota_variables(inherited: Mapping[str, str]) -> dict[str, str]:
    """Limits OpenBLAS, MKL and torch in a worker to the quota, unless the user chose a number."""
    is_needed = cores() < _allowed_cores() and not inherited.get("OMP_NUM_THREADS")
    return {"OMP_NUM_THREADS": str(cores())} if is_needed else {}


def scheduler() -> str | None:
    return os.environ.get(SCHEDULER, "").strip() or None


def at_once() -> int:
    """How many actions run at once: one more than cores, since each spends time on IPC."""
    return max(cores() + 1, _AT_ONCE_ON_A_CLUSTER if scheduler() else 0)


@functools.cache
def cpu_identity() -> str:
    fields = [os.uname().sysname, os.uname().machine]
    try:
        with open("/proc/cpuinfo", "rb") as file:
            first_core = file.read(8192).partition(b"\n\n")[0]
    except OSError:
        first_core = b""
    fields += [repr(line) for line in first_core.split(b"\n") if line.startswith(_CPU_FIELDS)]
    return digest_json(fields)


def total_memory() -> int:
    """In whole GiB, so that the few pages that differ from boot to boot change no key."""
    size = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        if (text := (read_or_none(limit) or b"").strip()).isdigit():
            size = min(size, int(text))
    return max(size >> 30, 1) << 30


def gpu_hint() -> str:
    """Changes when a GPU or its driver comes or goes. Asking the driver would take a second."""
    return digest_json(
        [
            repr(read_or_none("/proc/driver/nvidia/version")),
            entries("/proc/driver/nvidia/gpus"),
            [name for name in entries("/dev") if re.fullmatch(r"dxg|nvidia\d+", name)],
            [os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH")],
        ]
    )


def collect_garbage_rarely() -> None:
    """Most objects of a build are cached until it ends. Scanning them after every 700 new ones,
    as Python does by default, takes a quarter of the time for reading a large config."""
    gc.set_threshold(500_000)
