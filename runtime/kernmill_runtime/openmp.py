"""Keeps OpenMP kernels within the CPU quota, and working after a fork.

GNU's libgomp keeps a pool of threads for each thread that has run a parallel region. A fork copies
the pool but not its threads, and the child's next region waits for them for ever. So the pool is
ended before each fork. Where that was not possible, the child runs a kernel inside a region of one
thread: the kernel's own regions are then nested, and those start new threads and ignore the pool.
LLVM's and Intel's libraries handle forks themselves.

The C library has the same logic in `openmp.h`.
"""

import contextlib
import ctypes
import os
from collections.abc import Callable
from typing import Any

from .quota import cpu_quota

_PAUSE_SOFT = 1
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC
# Fields of /proc/PID/stat, counted from the one after the program's name.
_PARENT, _FLAGS, _STACK_START = 1, 6, 25
# The functions that the wrapper calls, with their result and parameter types.
_FUNCTIONS = {
    "omp_get_max_threads": ctypes.CFUNCTYPE(ctypes.c_int),
    "omp_set_num_threads": ctypes.CFUNCTYPE(None, ctypes.c_int),
    "GOMP_parallel_start": ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint),
    "GOMP_parallel_end": ctypes.CFUNCTYPE(None),
}


class _Settings(ctypes.Structure):
    """As `km_openmp_settings` in engine/openmp.h."""

    _fields_ = (
        *_FUNCTIONS.items(),
        ("thread_limit", ctypes.c_int),  # 0 if there is none
        ("has_lost_threads", ctypes.c_int),
    )


class OpenMp:
    """One OpenMP library in this process. torch and each wheel may bring their own."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self._has_pool = not hasattr(library, "__kmpc_fork_call")  # which LLVM's and Intel's have
        self._pause = getattr(library, "omp_pause_resource_all", None)  # from GCC 9 on
        self.settings = _Settings(*(kind((name, library)) for name, kind in _FUNCTIONS.items()))

    def apply_quota(self) -> None:
        """Sets the thread limit, unless the user chose a number or the quota covers all cores."""
        chosen = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        if (chosen.isdecimal() and int(chosen)) or not (quota := cpu_quota()):
            return
        if quota < max(self._library.omp_get_num_procs(), self.settings.omp_get_max_threads()):
            self.settings.thread_limit = quota

    @property
    def needs_wrapper(self) -> bool:
        """Whether calls have to go through `call`, now or after a later fork."""
        may_lose_threads = self._has_pool and not self._pause
        return bool(
            self.settings.thread_limit or self.settings.has_lost_threads or may_lose_threads
        )

    def call(self, entry: Callable[[Any], int], arguments: Any) -> int:
        """Calls a kernel's entry. The calling thread gets its own thread count back afterwards."""
        settings = self.settings
        threads, is_nested = settings.omp_get_max_threads(), settings.has_lost_threads
        try:
            if is_nested:
                settings.GOMP_parallel_start(None, None, 1)
            if 0 < settings.thread_limit < threads:
                settings.omp_set_num_threads(settings.thread_limit)
            return entry(arguments)
        finally:
            settings.omp_set_num_threads(threads)
            if is_nested:
                settings.GOMP_parallel_end()

    def before_fork(self) -> None:
        """Ends this thread's pool, which the next region starts again. Pausing waits for the
        pool's threads, so it would hang if they are lost."""
        if self._has_pool and self._pause and not self.settings.has_lost_threads:
            self._pause(_PAUSE_SOFT)

    def after_fork(self, was_paused: bool) -> None:
        if self._has_pool and not (was_paused and self._pause):
            self.settings.has_lost_threads = True


_libraries: dict[bytes, OpenMp] = {}  # by path


def _library_in(scope: ctypes.CDLL) -> OpenMp | None:
    """The first library that defines OpenMP's functions, among `scope` and its dependencies."""
    place = (ctypes.c_void_p * 4)()  # a Dl_info, which starts with the file's path
    try:
        if not ctypes.CDLL(None).dladdr(scope.omp_get_max_threads, place):
            return None
        if (path := ctypes.string_at(place[0] or b"")) not in _libraries:
            _libraries.setdefault(path, OpenMp(ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD)))
    except (AttributeError, OSError):
        return None
    return _libraries[path]


def libraries_of(kernel: ctypes.CDLL) -> list[OpenMp]:
    """The OpenMP libraries that a loaded binary's calls can reach.

    The loader prefers a library that is global, as torch's is, to the one that the binary links.
    But the binary may have been loaded before that one was, so both count.
    """
    if not (linked := _library_in(kernel)):
        return []
    preferred = _library_in(ctypes.CDLL(None))
    return [preferred, linked] if preferred and preferred is not linked else [linked]


def _loaded_libraries() -> list[OpenMp]:
    """The OpenMP libraries of the loaded kernels, and those that a later kernel would share."""
    _library_in(ctypes.CDLL(None))
    with contextlib.suppress(OSError):
        _library_in(ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD))
    return list(_libraries.values())


def _read_proc(process: str, name: str) -> bytes:
    try:
        with open(f"/proc/{process}/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def _may_have_inherited_a_pool() -> bool:
    """Whether this process is a fork, unless its parent is known to have had no libgomp."""
    own = _read_proc("self", "stat").rpartition(b")")[2].split()
    if not own or not int(own[_FLAGS]) & _FORKED_WITHOUT_EXEC:
        return False
    parent = own[_PARENT].decode()
    theirs = _read_proc(parent, "stat").rpartition(b")")[2].split()
    if not theirs or theirs[_STACK_START] != own[_STACK_START]:  # the one that forked has ended
        return True
    mapped = _read_proc(parent, "maps")
    return not mapped or b"libgomp" in mapped


def _before_fork() -> None:
    for library in _loaded_libraries():
        library.before_fork()


def _after_fork() -> None:
    for library in _libraries.values():
        library.after_fork(was_paused=True)


def _watch_forks() -> None:
    """Runs at import, since a child's first kernel may use a pool that torch has started."""
    if (found := _loaded_libraries()) and _may_have_inherited_a_pool():
        for library in found:
            library.after_fork(was_paused=False)
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)


_watch_forks()
