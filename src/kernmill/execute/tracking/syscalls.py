"""Reports the paths that a worker's C code and child processes use, which Python cannot see.

A seccomp filter hands each system call that takes a path to the worker's supervisor, which logs
the path and lets the call go on unchanged. This needs Linux 5.5 on x86-64 or AArch64, and no
privileges. Where it is refused, nothing is reported.
"""

import contextlib
import fcntl
import json
import mmap
import os
import re
import socket
import struct
import sys
import tempfile
from typing import NamedTuple

from ...util.files import Signature, signature

# Importing torch makes 20,000 calls, and each that is handed over waits for the supervisor. The
# kernel ignores the folder's descriptor for an absolute path, so this one marks a call to let pass.
UNTRACED = -0x6B6D
_AT_FDCWD, _AT_EMPTY_PATH = -100, 0x1000
_PATH_MAX = 4096
_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
# Without SPEC_ALLOW, older kernels would turn on a mitigation that slows the code being timed.
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 1 << 2, 1 << 3, 1 << 5
_LOAD_WORD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_CALL_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16  # offsets in what the filter is given
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _WAKE_ON_THIS_CPU = 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")  # id, thread, flags, call, architecture, pc, arguments
_RESPONSE = struct.Struct("QqiI")  # id, value, error, flags
_SWITCH = struct.Struct("?I")  # whether calls are noted, and the one thread whose calls are not

# For each call: which arguments are its folder's descriptor, its path and its flags for `open`.
_ARGUMENTS = {
    "open": (None, 0, 1),
    "openat": (0, 1, 2),
    "openat2": (0, 1, 2),
    **dict.fromkeys(("execve", "stat", "lstat", "access", "readlink"), (None, 0, None)),
    **dict.fromkeys(("newfstatat", "statx", "faccessat", "faccessat2", "readlinkat"), (0, 1, None)),
}


class _Architecture(NamedTuple):
    identifier: int
    seccomp: int
    calls: dict[int, str]


_ARCHITECTURES = {
    "x86_64": _Architecture(0xC000003E, 317, {
        2: "open", 4: "stat", 6: "lstat", 21: "access", 59: "execve", 89: "readlink", 257: "openat",
        262: "newfstatat", 267: "readlinkat", 269: "faccessat", 332: "statx", 437: "openat2",
        439: "faccessat2",
    }),
    "aarch64": _Architecture(0xC00000B7, 277, {
        48: "faccessat", 56: "openat", 78: "readlinkat", 79: "newfstatat", 221: "execve",
        291: "statx", 437: "openat2", 439: "faccessat2",
    }),
}  # fmt: skip


class FileAccess(NamedTuple):
    path: str  # relative only if it starts in the project's root
    flags: int | None  # those of `open`; None if the path was only looked at
    signature: Signature | None  # just before the call


def _this_architecture() -> _Architecture | None:
    system = os.uname()
    version = tuple(map(int, re.findall(r"\d+", system.release)[:2]))
    is_supported = sys.platform == "linux" and version >= (5, 5) and sys.maxsize > 1 << 32
    return _ARCHITECTURES.get(system.machine) if is_supported else None


def is_supported() -> bool:
    """A sandbox may still refuse the filter."""
    return _this_architecture() is not None


def _filter_program(architecture: _Architecture) -> bytes:
    """In classic BPF, where a jump gives the number of instructions that it skips."""
    numbers = {name: number for number, name in architecture.calls.items()}
    count = len(numbers)
    program = [
        (_LOAD_WORD, 0, 0, _ARCHITECTURE_AT),
        (_JUMP_IF_EQUAL, 0, count + 4, architecture.identifier),
        (_LOAD_WORD, 0, 0, _CALL_AT),
        (_JUMP_IF_EQUAL, 0, 2, numbers["newfstatat"]),
        (_LOAD_WORD, 0, 0, _ARGUMENTS_AT + 3 * 8),  # its flags, which tell a plain `fstat`
        (_JUMP_IF_EQUAL, count, count + 1, _AT_EMPTY_PATH),
        *((_JUMP_IF_EQUAL, count - n, 0, call) for n, call in enumerate(architecture.calls)),
        (_RETURN, 0, 0, _ALLOW),
        (_LOAD_WORD, 0, 0, _ARGUMENTS_AT),
        (_JUMP_IF_EQUAL, 0, 1, UNTRACED % (1 << 32)),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _NOTIFY),
    ]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def _install_filter(architecture: _Architecture) -> int | None:
    """Filters this thread and all that it starts. Returns the descriptor that calls arrive on."""
    import ctypes

    libc, program = ctypes.CDLL(None), _filter_program(architecture)
    instructions = ctypes.create_string_buffer(program)
    description = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    libc.prctl(*map(ctypes.c_long, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
    for optional in (_WAIT_KILLABLE, 0):  # since Linux 5.19, signals need not interrupt a call
        numbers = (architecture.seccomp, _SET_MODE_FILTER, _SPEC_ALLOW | _NEW_LISTENER | optional)
        if (listener := libc.syscall(*map(ctypes.c_long, numbers), description)) >= 0:
            return int(listener)
    return None


class SyscallTracer:
    """Create it before the fork. The supervisor calls `serve`, and the worker the rest."""

    def __init__(self) -> None:
        self._root = os.getcwd()
        self._architecture = _this_architecture()
        self._worker_end, self._supervisor_end = socket.socketpair()
        self._switch = mmap.mmap(-1, _SWITCH.size)  # both processes share it
        self._log = tempfile.TemporaryFile()
        fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)
        self._position = 0
        self._has_started = False

    def record(self, is_wanted: bool, except_for: int) -> None:
        if is_wanted and not self._has_started:
            self._has_started = True
            if self._architecture and (listener := _install_filter(self._architecture)):
                # Until the supervisor has the listener, opening a file would wait forever. That
                # rules out `socket.send_fds`, which imports a module on Python 3.14.
                rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))
                self._worker_end.sendmsg([b"."], [rights])
                os.close(listener)
        self._switch[:] = _SWITCH.pack(is_wanted, except_for)

    def accesses(self) -> list[FileAccess]:
        """Returns the accesses since the last call. Each is logged before it is carried out."""
        content = b""
        while more := os.pread(self._log.fileno(), 1 << 16, self._position + len(content)):
            content += more
        lines = content.split(b"\n")[:-1]
        self._position += sum(len(line) + 1 for line in lines)
        decoded = map(json.loads, lines)
        return [FileAccess(path, flags, found and tuple(found)) for path, flags, found in decoded]

    def _decode(self, thread: int, call: str, arguments: list[int]) -> FileAccess | None:
        folder_at, path_at, flags_at = _ARGUMENTS[call]
        flags = None if flags_at is None else arguments[flags_at]
        with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
            text = os.pread(memory.fileno(), _PATH_MAX, arguments[path_at])
            if flags is not None and call == "openat2":  # it takes a pointer to them
                flags = int.from_bytes(os.pread(memory.fileno(), 8, flags), sys.byteorder)
        if not (path := os.fsdecode(text.partition(b"\0")[0])):  # as for `fstat`
            return None
        if not os.path.isabs(path):
            descriptor = _AT_FDCWD if folder_at is None else arguments[folder_at]
            is_cwd = (descriptor - _AT_FDCWD) % (1 << 32) == 0
            folder = os.readlink(f"/proc/{thread}/{'cwd' if is_cwd else f'fd/{descriptor}'}")
            path = path if folder == self._root else os.path.join(folder, path)
        return FileAccess(path, os.O_RDONLY if call == "execve" else flags, signature(path))

    def _answer(self, listener: int, calls: dict[int, str]) -> None:
        notification = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size))
        identifier, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
        try:
            is_on, excepted = _SWITCH.unpack(self._switch)
            is_wanted = is_on and thread != excepted
            if is_wanted and (found := self._decode(thread, calls[number], arguments)):
                os.write(self._log.fileno(), json.dumps(found).encode() + b"\n")
        finally:
            fcntl.ioctl(listener, _SEND, _RESPONSE.pack(identifier, 0, 0, _CONTINUE))

    def serve(self) -> None:
        """Answers calls until the process ends."""
        listeners = socket.recv_fds(self._supervisor_end, 1, 1)[1]
        if listeners and self._architecture:
            with contextlib.suppress(OSError):  # it saves time since Linux 6.6
                fcntl.ioctl(listeners[0], _SET_FLAGS, _WAKE_ON_THIS_CPU)
            while True:
                # The caller may have died meanwhile, or have passed a bad pointer.
                with contextlib.suppress(OSError, OverflowError):
                    self._answer(listeners[0], self._architecture.calls)
