"""Finds what it takes to run an aarch64 library here: qemu-user, a C library and guest.c."""

import os
import re
import sys
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kernmill_runtime.device import Device

from ...errors import BuildError, MissingToolError
from ...execute.action import Action, Job, Product
from ...execute.runner import Runner
from ...model.targets import Target
from ...util.files import digest, digest_json, read_or_none
from ..emulation import StandInRequest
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


class Emulation(NamedTuple):
    stand_in: QemuStandIn
    tool: str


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


def open_qemu(request: StandInRequest[QemuSettings, QemuPaths]) -> Device:
    from .qemu import Qemu

    return Qemu(request.settings.cpu, *request.local_paths, request.needs)


def _libraries(runner: Runner, root: str) -> str:
    """A digest of the runtime libraries that a kernel can load."""
    tracker, found = runner.tracker, {}
    for folder in (os.path.join(root, name) for name in _LIBRARY_FOLDERS):
        for name in tracker.entries(folder):
            path = f"{folder}/{name}"
            found[name] = tracker.digest(path) if _RUN_TIME.fullmatch(name) else ""
    return digest_json(found)


def find_emulation(runner: Runner, compilers: Compilers, target: Target) -> Emulation:
    """Raises MissingToolError if a part is missing."""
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
    return Emulation(stand_in, f"qemu {built.qemu_version} ({program})")


def qemu_stand_in(runner: Runner, compilers: Compilers, target: Target) -> QemuStandIn | str:
    """The stand-in for a target that `can_emulate`, or a note that says what is missing."""
    try:
        return find_emulation(runner, compilers, target).stand_in
    except MissingToolError as error:
        remedy = f" ({error.remedy})" if error.remedy else ""
        return f"no {target.name} here, and {error.trouble}{remedy}"
