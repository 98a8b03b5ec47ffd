"""The CPU quota that control groups, and so containers, put on this process.

The builder loads this file without the rest of the runtime, so it imports none of that.
The C library has the same logic in `quota.h`.
"""

import functools
import os
from collections.abc import Iterator

_MOUNTS = "/sys/fs/cgroup"


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _group_and_parents(mount: str, group: str) -> Iterator[str]:
    """The folders of a group and of those above it.

    A container may have only its own subtree mounted, while the group's path still starts at the
    host's root. For /docker/ID/job the folder is then MOUNT/job.
    """
    names = [name for name in group.split("/") if name]
    while names and not os.path.isdir("/".join([mount, *names])):
        del names[0]
    return ("/".join([mount, *names[:depth]]) for depth in range(len(names) + 1))


def _folders() -> Iterator[str]:
    """The folder of each control group that can limit this process, in cgroup v1 and v2."""
    for line in _read("/proc/self/cgroup").split("\n"):
        controllers, _, group = line.partition(":")[2].partition(":")
        if line.startswith("0::"):
            mounts = {_MOUNTS, f"{_MOUNTS}/unified"}
        elif "cpu" in controllers.split(","):
            mounts = {f"{_MOUNTS}/cpu", f"{_MOUNTS}/{controllers}"}
        else:
            continue
        for mount in mounts:
            yield from _group_and_parents(mount, group)


def _quota_in(folder: str) -> int | None:
    """A group with no quota has `max` in version 2, and -1 in version 1."""
    words = _read(f"{folder}/cpu.max").split() or [
        _read(f"{folder}/cpu.cfs_{name}_us") for name in ("quota", "period")
    ]
    try:
        quota, period = map(int, words)
    except ValueError:
        return None
    return -(-quota // period) if quota > 0 and period > 0 else None


@functools.cache
def cpu_quota() -> int | None:
    """How many cores the tightest quota can keep busy, rounded up. None if there is no quota."""
    return min(filter(None, map(_quota_in, _folders())), default=None)
