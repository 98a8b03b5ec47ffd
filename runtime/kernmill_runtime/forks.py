"""Lets one thread fork while another is in a call.

A child gets every lock in the state that it had, but only the thread that forked. So a lock that
another thread held stays held, and the child's next call would wait for it for ever.
"""

import functools
import importlib
import os
import sys
import threading
import weakref
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import TYPE_CHECKING, Any

_importing = threading.RLock()
_locks: "weakref.WeakSet[Lock]" = weakref.WeakSet()


def import_module(name: str, package: str | None = None) -> ModuleType:
    """Like importlib's, but a fork waits for it, so that no child inherits a locked module."""
    with _importing:
        return importlib.import_module(name, package)


class Lock:
    """A lock that is free in a forked child. The guarded data must be valid at every step."""

    def __init__(self) -> None:
        self.reset()
        _locks.add(self)

    def reset(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()


if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Without the lock that Python 3.11 shares among all instances, as in later versions."""

        def __init__(self, function: Any) -> None:
            super().__init__(function)
            self.lock: AbstractContextManager[None] = nullcontext()


def _after_fork_in_child() -> None:
    global _importing
    _importing = threading.RLock()
    for lock in _locks:
        lock.reset()


os.register_at_fork(
    before=lambda: _importing.acquire(),
    after_in_parent=lambda: _importing.release(),
    after_in_child=_after_fork_in_child,
)
