"""The folders under the store in which `kernmill.build` works.

A folder is locked while it is in use. `gc` skips those, and any whose bundle is still loaded.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from ..model.project import BUNDLE
from ..util.files import remove
from . import LAYOUT

PRIVATE = "private"


def private_folder(store: str, key: str) -> str:
    return f"{os.path.realpath(store)}/{LAYOUT}/{PRIVATE}/{key[:32]}"


@contextlib.contextmanager
def _locked(path: str, flags: int, waits: bool) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
        try:
            yield descriptor
        finally:  # closing is not enough, since another thread may have forked meanwhile
            fcntl.flock(descriptor, fcntl.LOCK_UN)
    finally:
        os.close(descriptor)


def _lock_folder(folder: str, waits: bool, stack: contextlib.ExitStack) -> None:
    """Raises FileNotFoundError if `gc` has removed the folder meanwhile."""
    lock = f"{folder}/lock"
    descriptor = stack.enter_context(_locked(lock, os.O_RDWR | os.O_CREAT, waits))
    if not os.path.samestat(os.fstat(descriptor), os.stat(lock)):
        raise FileNotFoundError(lock)


@contextlib.contextmanager
def locked_folder(folder: str) -> Iterator[None]:
    """Creates the folder if it is missing, and locks it against other threads and processes."""
    while True:
        os.makedirs(folder, exist_ok=True)
        with contextlib.ExitStack() as stack:
            try:
                _lock_folder(folder, True, stack)
            except FileNotFoundError:
                continue
            with contextlib.suppress(PermissionError):
                os.utime(folder)  # `gc` removes what has not been used for longest
            yield
            return


def disk_usage(folder: str) -> int:
    total = 0
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            with contextlib.suppress(FileNotFoundError):
                total += 512 * os.lstat(f"{parent}/{name}").st_blocks
    return total


def discard(folder: str) -> bool:
    """Removes the folder unless it is in use, and returns whether it did."""
    with contextlib.ExitStack() as stack:
        try:
            _lock_folder(folder, False, stack)
            with contextlib.suppress(FileNotFoundError):
                stack.enter_context(_locked(f"{folder}/{BUNDLE}", os.O_RDONLY, waits=False))
        except OSError:
            return False
        for name in sorted(os.listdir(folder), key=lambda name: name == "lock"):
            remove(f"{folder}/{name}")
        with contextlib.suppress(OSError):  # a new build is using it already
            os.rmdir(folder)
    return True
