"""Runs an aarch64 library on another CPU: qemu-user runs `guest.c`, which calls the library."""

import contextlib
import ctypes
import enum
import mmap
import os
import re
import signal
import struct
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kernmill_runtime.cpu import status_error
from kernmill_runtime.device import Binary, Device, Frames, Launch, Launcher

from ...errors import (
    BuildError,
    KernelEndedError,
    MissingToolError,
    ProjectError,
    StandInLimitError,
)
from ...execute.action import Action, Job, Product
from ...execute.pool import describe_exit
from ...execute.runner import Runner
from ...model.targets import Target
from ...util.files import digest, digest_json, read_or_none
from ..emulation import Emulator, StandInRequest
from ..interface import StandIn
from ..tools.process import run_tool
from ..tools.programs import apt, find_executables, in_project
from .compilers import CompilerIdentity, Compilers

_PROGRAMS = ("qemu-aarch64", "qemu-aarch64-static")
_LOADER = "ld-linux-aarch64.so.1"
_USUAL_ROOTS = ("/usr/aarch64-linux-gnu", "/")
_LIBRARY_FOLDERS = ("lib", "lib64", "usr/lib", "lib/aarch64-linux-gnu")
_RUN_TIME = re.compile(r"(ld-linux|lib(c|m|gcc_s|stdc\+\+|gomp|omp)\.so\.).*")
# ARMv8.0, so that a binary which passes runs on every CPU that the target promises.
_CPU = "cortex-a72"
_GUEST = f"{os.path.dirname(__file__)}/guest.c"
_REQUEST, _REPLY = struct.Struct("<4Q"), struct.Struct("<QQQ")
_FLUSHES_TO_ZERO, _ROUNDING = 1 << 24 | 1 << 19, 3 << 22  # bits of FPCR


class QemuSettings(NamedTuple):
    cpu: str
    qemu: str  # this and the next two are digests
    libraries: str
    guest: str
    variables: Mapping[str, str]


class QemuPaths(NamedTuple):
    program: str
    root: str  # the C library's sysroot
    guest: bytes  # compressed


QemuStandIn = StandIn[QemuSettings, QemuPaths]


class GuestKey(NamedTuple):
    source: str
    compiler: CompilerIdentity
    qemu: str  # its digest


class GuestPaths(NamedTuple):
    command: Sequence[str]  # the compiler, with its flags
    qemu: str


class Guest(NamedTuple):
    program: bytes  # compressed
    root: str | None  # the folder of the C library that it was linked with
    qemu_version: str


def can_emulate(target: Target) -> bool:
    return sys.platform == target.system == "linux" and target.base == "aarch64"


def build_guest(job: Job[GuestKey, GuestPaths]) -> Product[Guest]:
    command = job.local_paths.command
    source, guest = f"{job.scratch}/source", f"{job.scratch}/guest"
    Path(source).write_text(job.key.source, encoding="utf-8")
    status, output = run_tool([*command, "-w", "-s", "-x", "c", source, "-ldl", "-o", guest])
    if status:
        raise BuildError(f"{command[0]} cannot link a program: {output.strip()}")
    loader = run_tool([*command, f"-print-file-name={_LOADER}"])[1].strip()
    version = re.search(r"version (\S+)", run_tool([job.local_paths.qemu, "--version"])[1])
    root = os.path.abspath(f"{loader}/../..") if os.path.isfile(loader) else None
    program = zlib.compress(read_or_none(guest) or b"")
    built = Guest(program, root, version[1] if version else "of an unknown version")
    return Product(built, probed=[in_project(loader)] if root else [])


class _Command(enum.IntEnum):
    MAP, OPEN, FIND, CALL, CALL_WITH_NULL = range(5)


class Qemu(Emulator):
    name = "qemu"

    def __init__(self, cpu: str, paths: QemuPaths, needs: frozenset[str]) -> None:
        program, root, packed_guest = paths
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

    def host_address(self, address: int) -> int:
        start = max(start for start in self._shared if start <= address)
        return ctypes.addressof(ctypes.c_char.from_buffer(self._shared[start])) + address - start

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


def open_qemu(request: StandInRequest[QemuSettings, QemuPaths]) -> Device:
    return Qemu(request.settings.cpu, request.local_paths, request.needs)


def _libraries(runner: Runner, root: str) -> str:
    """A digest of the runtime libraries that a kernel can load."""
    tracker, found = runner.tracker, {}
    for folder in (os.path.join(root, name) for name in _LIBRARY_FOLDERS):
        for name in tracker.entries(folder):
            path = f"{folder}/{name}"
            found[name] = tracker.digest(path) if _RUN_TIME.fullmatch(name) else ""
    return digest_json(found)


def find_emulation(runner: Runner, compilers: Compilers, target: Target) -> tuple[QemuStandIn, str]:
    """Also returns qemu's version and path. Raises MissingToolError if a part is missing."""
    tracker = runner.tracker
    program = next((path for name in _PROGRAMS for path in find_executables(runner, name)), None)
    if program is None:
        raise MissingToolError(f"{_PROGRAMS[0]} was not found", apt("qemu-user"))
    try:
        compiler = compilers.find("c", target, ["-O3"], [])
    except MissingToolError:
        tracker.inputs_unchanged = False  # an install may add any file
        raise
    key = GuestKey(tracker.read(_GUEST).decode(), compiler.identity, tracker.digest(program))
    paths = GuestPaths([*compiler.info.command, *compiler.flags], program)
    built = runner.ask(Action(build_guest, key, paths)).value
    variables = tracker.variables("QEMU_*")
    chosen = variables.get("QEMU_LD_PREFIX")
    roots = [chosen] if chosen else filter(None, (built.root, *_USUAL_ROOTS))
    root = next((r for r in roots if tracker.exists(os.path.join(r, "lib", _LOADER))), None)
    if root is None and chosen:
        raise MissingToolError(f"QEMU_LD_PREFIX is {chosen}, which has no lib/{_LOADER}")
    if root is None:
        trouble = "qemu has no aarch64 C library to load it with; QEMU_LD_PREFIX can name one"
        raise MissingToolError(trouble, apt("libc6-arm64-cross"))
    cpu, libraries = variables.get("QEMU_CPU") or _CPU, _libraries(runner, root)
    settings = QemuSettings(cpu, key.qemu, libraries, digest(built.program), variables)
    tools = [program, os.path.join(root, "lib", _LOADER)]
    qemu_paths = QemuPaths(program, root, built.program)
    stand_in = StandIn("emulated", open_qemu, settings, qemu_paths, tools=tools)
    return stand_in, f"qemu {built.qemu_version} ({program})"


def qemu_stand_in(runner: Runner, compilers: Compilers, target: Target) -> QemuStandIn | str:
    """The stand-in for a target that `can_emulate`, or a note that says what is missing."""
    try:
        return find_emulation(runner, compilers, target)[0]
    except MissingToolError as error:
        remedy = f" ({error.remedy})" if error.remedy else ""
        return f"no {target.name} here, and {error.trouble}{remedy}"
