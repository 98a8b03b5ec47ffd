"""Keeps binaries and memory alive for as long as a CUDA graph that captured their use.

A graph owns a CUDA user object, whose destructor the driver calls on a thread of its own once the
graph and all its instances are gone. That destructor is `sem_post`, so no Python runs there. The
semaphores are polled whenever a new capture begins or a binary is loaded.
"""

import ctypes
import functools
import threading
from collections.abc import Callable, Iterable
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple, TypeVar

from .driver import Driver

T = TypeVar("T")

# From cuda.h.
_CAPTURE_ACTIVE = 1
_USER_OBJECT_NO_DESTRUCTOR_SYNC = 1
_GRAPH_USER_OBJECT_MOVE = 1
_SEMAPHORE_BYTES = 64  # a sem_t has 32


class _Capture(NamedTuple):
    semaphore: c_void_p  # from malloc, since a graph can outlive the interpreter
    kept: dict[object, Any]  # by id, or by a key of `shared_by_graph`


_captures: dict[int, _Capture] = {}  # by the driver's capture id
_lock = threading.RLock()


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.malloc.restype = c_void_p
    return libc


def release_destroyed_graphs() -> None:
    with _lock:
        for number, capture in list(_captures.items()):
            if _libc().sem_trywait(capture.semaphore) == 0:
                del _captures[number]
                _libc().free(capture.semaphore)


def _track_graph(cuda: Driver, graph: c_void_p) -> _Capture:
    libc = _libc()
    semaphore = c_void_p(libc.malloc(_SEMAPHORE_BYTES))
    libc.sem_init(semaphore, 0, 0)
    destructor = ctypes.cast(libc.sem_post, c_void_p)
    owned = cuda.get(
        "cuUserObjectCreate", semaphore, destructor, 1, _USER_OBJECT_NO_DESTRUCTOR_SYNC
    )
    cuda.call("cuGraphRetainUserObject", graph, owned, 1, _GRAPH_USER_OBJECT_MOVE)
    return _Capture(semaphore, {})


def _kept_by_graph(cuda: Driver, stream: int) -> dict[object, Any]:
    status, number, graph = c_int(), c_uint64(), c_void_p()
    wanted = (status, number, graph, c_void_p(), c_size_t())
    cuda.call("cuStreamGetCaptureInfo_v2", stream, *map(byref, wanted))
    if status.value != _CAPTURE_ACTIVE:
        return {}
    with _lock:
        if number.value not in _captures:
            release_destroyed_graphs()
            _captures[number.value] = _track_graph(cuda, graph)
        return _captures[number.value].kept


def keep_for_graph(cuda: Driver, stream: int, objects: Iterable[object]) -> None:
    """Keeps the objects alive for as long as the graph that the stream is capturing."""
    _kept_by_graph(cuda, stream).update({id(each): each for each in objects})


def shared_by_graph(cuda: Driver, stream: int, key: object, make: Callable[[], T]) -> T:
    """One object for each key, stream and capture, which lives as long as that graph."""
    with _lock:
        if (key, stream) not in (kept := _kept_by_graph(cuda, stream)):
            kept[key, stream] = make()
        shared: T = kept[key, stream]
        return shared
