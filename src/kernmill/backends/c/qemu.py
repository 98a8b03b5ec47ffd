"""qemu-user as a device of the runtime. It runs `guest.c`, which calls the real binary."""

import contextlib
import ctypes
import enum
import mmap
import os
import signal
import struct
import subprocess
import tempfile
import zlib
from typing import Any

from kernmill_runtime.cpu import status_error
from kernmill_runtime.device import Binary, Frames, Launch, Launcher

from ...errors import BuildError, KernelEndedError, ProjectError, StandInLimitError
from ...execute.pool import describe_exit
from ..emulation import Emulator

_REQUEST, _REPLY = struct.Struct("<4Q"), struct.Struct("<QQQ")
_FLUSHES_TO_ZERO, _ROUNDING = 1 << 24 | 1 << 19, 3 << 22  # bits of FPCR


class _Command(enum.IntEnum):
    MAP, OPEN, FIND, CALL, CALL_WITH_NULL = range(5)


class Qemu(Emulator):
    name = "qemu"

    def __init__(
        self, cpu: str, program: str, root: str, packed_guest: bytes, needs: frozenset[str]
    ) -> None:
        self.provides = needs
        self._cpu = cpu
        self._mode = 0
        self._shared: dict[int, mmap.mmap] = {}  # by the guest's address
        self._resources = stack = contextlib.ExitStack()
        guest = f"{stack.enter_context(tempfile.TemporaryDirectory())}/guest"
        with open(os.open(guest, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
            file.write(zlib.decompress(packed_guest))
        self._memory = os.memfd_create("tensors")
        stack.callback(os.close, self._memory)
        requests, replies = os.pipe(), os.pipe()
        self._requests = stack.enter_context(open(requests[1], "wb", buffering=0))
        self._replies = stack.enter_context(open(replies[0], "rb"))
        guest_fds = (requests[0], replies[1], self._memory)
        # The libraries that these variables name are for this machine's CPU.
        options = ["-cpu", self._cpu, "-L", root, "-U", "LD_PRELOAD"]
        options += ["-E", f"LD_LIBRARY_PATH={root}/lib:{root}/lib64:{root}/usr/lib"]
        try:
            command = [program, *options, guest, *map(str, guest_fds)]
            self._process = subprocess.Popen(command, pass_fds=guest_fds)
        finally:
            os.close(requests[0])
            os.close(replies[1])
        stack.callback(self._process.wait)
        stack.callback(self._process.kill)
        try:
            self._request(_Command.FIND, data=b"malloc")
        except KernelEndedError as error:
            self.close()
            raise ProjectError(
                f"{program} -cpu {self._cpu} -L {root} {error} before any kernel ran"
            ) from None

    def close(self) -> None:
        self._resources.close()

    def _request(
        self, command: _Command, first: int = 0, second: int = 0, data: bytes = b""
    ) -> tuple[int, str]:
        with contextlib.suppress(BrokenPipeError):
            self._requests.write(_REQUEST.pack(command, first, second, len(data)) + data)
        reply = self._replies.read(_REPLY.size)
        if len(reply) < _REPLY.size:
            status = self._process.wait()
            outcome = describe_exit(status)
            if status == -signal.SIGILL and self._cpu != "max":
                outcome += f" on an emulated {self._cpu}; QEMU_CPU=max enables all instructions"
            raise KernelEndedError(outcome)
        value, self._mode, length = _REPLY.unpack(reply)
        return value, os.fsdecode(self._replies.read(length))

    def allocate(self, size: int, guard: int) -> tuple[mmap.mmap, int]:
        offset = os.fstat(self._memory).st_size
        os.ftruncate(self._memory, offset + size)
        address, _ = self._request(_Command.MAP, offset, size, struct.pack("<Q", guard))
        if not address:
            raise BuildError(f"qemu could not map {size:,} bytes")
        self._shared[address] = mmap.mmap(self._memory, size, offset=offset)
        return self._shared[address], address

    def zero(self, address: int, size: int, stream: int) -> None:
        start = max(start for start in self._shared if start <= address)
        self._shared[start][address - start : address - start + size] = bytes(size)

    def flushes_to_zero(self) -> bool:
        return bool(self._mode & _FLUSHES_TO_ZERO)

    def rounds_to_nearest(self) -> bool:
        return not self._mode & _ROUNDING

    def _open(self, path: str, content: bytes) -> int:
        library, error = self._request(_Command.OPEN, data=os.fsencode(path))
        if not library:  # the link allowed no undefined symbols, so a library is missing here
            raise StandInLimitError(f"qemu cannot load it: {error.replace(f'{path}: ', '')}")
        return library

    def launcher(self, binary: Binary, launch: Launch) -> Launcher:
        library = binary.load(self, self._open)
        entry, _ = self._request(_Command.FIND, library, data=launch.symbol.encode())
        if not entry:
            raise BuildError(f"the library does not export {launch.symbol}")
        frames = Frames(launch.types)

        def next_byte(null: None) -> int:
            return self._request(_Command.CALL_WITH_NULL, entry)[0]

        def run(values: list[Any], stream: int) -> None:
            status, _ = self._request(_Command.CALL, entry, data=bytes(frames.take(values)[1]))
            if status:
                raise status_error(ctypes.c_int(status).value, {launch.number: next_byte})

        return run
