"""Writes, compiles and links a library's sources.

The programs and the code take nearly all of the time, and do not change when only a kernel's binary
does. So they come from an action whose key leaves the binaries out, and those are embedded by an
object of their own.
"""

import copy
import os
import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kernmill_runtime import programs

from ...backends.c.compilers import Compiler, CompilerIdentity
from ...backends.tools.headers import parse_rule
from ...errors import BuildError, MissingToolError
from ...execute.action import HERE, Action, Job, Product
from ...execute.runner import Runner
from ...util.files import digest_json
from ..bundle import files_of
from ..contents import Contents, Entry
from .binaries import IMAGES, SEPARATE_IMAGES, Binaries
from .interface import all_functions
from .package_configs import SYSTEM_LIBRARIES
from .sources import header, runtime_headers, sources

# These come after the user's flags. With LTO, the linker would look for embedded binaries again.
_FLAGS = (
    "-std=gnu11", "-O2", "-g0", "-fPIC", "-fvisibility=hidden", "-fno-fast-math",
    "-ffp-contract=off", "-fno-lto",
)  # fmt: skip
# With no -O, zig would first build its runtime for debugging, and a sanitizer's.
# The library is never unloaded, so a program that opens it again loads its kernels only once.
_LINK_FLAGS = ("-shared", "-O1", "-g0", "-fno-fast-math", "-Wl,-z,nodelete")
_SHOWN_LINES = 12
_OBJECT = "code.o"
_COMPILE_SECONDS = 3600  # `compile_timeout` is meant for one variant


class CodeKey(NamedTuple):
    toolchain: tuple[CompilerIdentity, Sequence[str]]  # as `toolchain_identity` gives it
    name: str
    kernels: str  # their digest


class CodePaths(NamedTuple):
    compiler: Sequence[str]
    kernels: Mapping[str, Entry]


def _run(command: Sequence[str], folder: Path) -> None:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise MissingToolError(f"a C library needs {command[0]}: {error.strerror}") from None
    if done.returncode:
        lines = done.stderr.splitlines()[:_SHOWN_LINES]
        raise BuildError("\n".join([f"{command[0]} failed:", *lines]))


def _write_files(top: str, files: Mapping[str, bytes]) -> Path:
    """Returns the folder that the compiler runs in."""
    for path, content in files.items():
        (file := Path(top, path)).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    return Path(top, "src")


def _tools(root: str, compiler: Compiler) -> tuple[list[str], list[str]]:
    """The commands of the compiler and the archiver, with paths that work from any folder."""
    words = compiler.info.command
    cc = [f"{root}/{w}" if "/" in w and os.path.isfile(f"{root}/{w}") else w for w in words]
    is_zig = "cc" in cc[1:] and "zig" in compiler.info.name
    ar = [*cc[: cc.index("cc")], "ar"] if is_zig else ["ar"]
    return [*cc, *compiler.flags], shlex.split(os.environ.get("AR", "")) or ar


def _without_binaries(contents: Contents) -> tuple[dict[str, Entry], list[bytes]]:
    """The kernels with a number in place of each binary, and the binaries by those numbers."""
    outline = Contents(copy.deepcopy(contents.kernels), {})
    numbers: dict[str, int] = {}
    binaries: list[bytes] = []
    for kernel in outline.kernels.values():
        kernel.pop("origins", None)
        kernel.pop(programs.KEY, None)
    for file in files_of(outline.variants):
        if (number := numbers.setdefault(file["sha256"], len(numbers))) == len(binaries):
            binaries.append(contents.binaries[file["path"]])
        file.update(path=str(number), sha256=str(number))
        file.pop("evidence", None)
    return outline.kernels, binaries


def compile_code(job: Job[CodeKey, CodePaths]) -> Product[Mapping[str, str]]:
    """Runs in a worker. Gives the sources and their object, and says which binaries they embed."""
    job.announce("compiling the C library", _COMPILE_SECONDS)
    name = job.key.name
    functions, binaries = all_functions(name, job.local_paths.kernels), Binaries(name)
    files = {f"src/{path}": content for path, content in sources(name, functions, binaries).items()}
    files[f"include/{name}.h"] = header(name, functions).encode()
    folder = _write_files(job.scratch, files)
    arguments = [*_FLAGS, f"-D{SEPARATE_IMAGES}", "-MD", "-MF", "code.d", "-o", _OBJECT]
    _run([*job.local_paths.compiler, *arguments, "-c", f"{name}.c"], folder)
    own = os.path.realpath(job.scratch) + "/"
    headers = filter(os.path.isabs, parse_rule(os.fsdecode((folder / "code.d").read_bytes())))
    read = [path for path in headers if not os.path.realpath(path).startswith(own)]
    files[_OBJECT] = (folder / _OBJECT).read_bytes()
    return Product(binaries.paths(), files, read)


def toolchain_identity(runner: Runner, compiler: Compiler) -> tuple[CompilerIdentity, list[str]]:
    """What a library depends on besides its name and its bundle."""
    return compiler.identity, [*map(runner.tracker.digest, runtime_headers().values())]


def compile_library(
    runner: Runner, compiler: Compiler, name: str, soname: str, contents: Contents
) -> dict[str, bytes]:
    """The header, the sources, and the shared and static libraries, by their paths."""
    cc, ar = _tools(runner.services.root, compiler)
    kernels, binaries = _without_binaries(contents)
    key = CodeKey(toolchain_identity(runner, compiler), name, digest_json(kernels))
    result, made = runner.obtain(Action(compile_code, key, CodePaths(cc, kernels), devices=[HERE]))
    embedded = {f"src/{path}": binaries[int(number)] for path, number in result.value.items()}
    files = {**made, **embedded}
    code, objects = files.pop(_OBJECT), [f"{name}.o", f"{name}_images.o"]
    static = f"lib{name}.a"
    with tempfile.TemporaryDirectory() as scratch:
        folder = _write_files(scratch, {**files, f"src/{objects[0]}": code})
        _run([*cc, *_FLAGS, "-c", "-x", "c", IMAGES, "-o", objects[1]], folder)
        linking = [*_LINK_FLAGS, f"-Wl,-soname,{soname}", *SYSTEM_LIBRARIES]
        _run([*cc, *objects, *linking, "-o", soname], folder)
        _run([*ar, "rcsD", static, *objects], folder)
        return files | {f"lib/{each}": (folder / each).read_bytes() for each in (soname, static)}
