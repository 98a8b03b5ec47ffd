"""Allows one build at a time in a project. The OS drops the lock if its holder dies."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator

from ..errors import BuildError

_HELD = "KERNMILL_LOCKED_PROJECT"


@contextlib.contextmanager
def locked_project(root: str, warn: Callable[[str], None]) -> Iterator[None]:
    """Waits for the lock."""

    def lock(path: str, flags: int) -> None:
        held.callback(os.close, descriptor := os.open(path, flags))
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if os.environ.get(_HELD) == root:
                raise BuildError(
                    "a task cannot start a second build of its own project; use task_dep"
                ) from None
            warn("waiting for another build of this project")
            fcntl.flock(descriptor, fcntl.LOCK_EX)

    with contextlib.ExitStack() as held:
        try:
            lock(root, os.O_RDONLY)
        except OSError:  # NFS locks only files that are open for writing
            lock(f"{root}/.kernmill.lock", os.O_RDWR | os.O_CREAT)
        os.environ[_HELD] = root
        held.callback(os.environ.pop, _HELD, None)
        yield
