"""Allows one build at a time in a project. The OS drops the lock if its holder dies."""

import fcntl
import os
from collections.abc import Callable

from ..errors import BuildError

_HELD = "KERNMILL_LOCKED_PROJECT"


def _lock(descriptor: int, on_wait: Callable[[], None]) -> int:
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(descriptor, fcntl.LOCK_EX)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def lock_project(root: str, warn: Callable[[str], None]) -> Callable[[], None]:
    """Waits for the lock, and returns the function that releases it."""

    def on_wait() -> None:
        if os.environ.get(_HELD) == root:
            raise BuildError("a task cannot start a second build of its own project; use task_dep")
        warn("waiting for another build of this project")

    try:
        descriptor = _lock(os.open(root, os.O_RDONLY), on_wait)
    except OSError:  # NFS locks only files that are open for writing
        descriptor = _lock(os.open(f"{root}/.kernmill.lock", os.O_RDWR | os.O_CREAT), on_wait)
    os.environ[_HELD] = root

    def release() -> None:
        os.environ.pop(_HELD, None)
        os.close(descriptor)

    return release
