"""`clib`: the bundle as a C library, which needs neither Python nor the bundle's files."""

import collections
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernmill_runtime.cpu import cpu

from ...backends.c.compilers import Compiler, Compilers
from ...errors import BuildError, MissingToolError
from ...project import BUNDLE, CLIB
from ...store.outputs import Outputs
from ...targets import find_target
from ...text import count
from ...workers.runner import Runner
from ..contents import read_contents
from ..metadata import read_metadata
from ..packages import begin_package, finish_package
from .interface import Function, functions_of
from .packages import SYSTEM_LIBRARIES, packages
from .sources import header, sources

# After the user's own. An object for link-time optimization would look for the binaries again.
_FLAGS = (
    "-std=gnu11", "-O1", "-g0", "-fPIC", "-fvisibility=hidden", "-fwrapv", "-fno-fast-math",
    "-ffp-contract=off", "-fno-lto",
)  # fmt: skip
# With no -O, zig would first build its runtime for debugging, and a sanitizer's.
_LINK_FLAGS = ("-shared", "-O1", "-g0", "-fno-fast-math")
_SHOWN_LINES = 12


def _run(command: Sequence[str], folder: Path) -> None:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise MissingToolError(f"a C library needs {command[0]}: {error.strerror}") from None
    if done.returncode:
        raise BuildError(
            "\n".join([f"{command[0]} failed:", *done.stderr.splitlines()[:_SHOWN_LINES]])
        )


def _tools(root: str, compiler: Compiler) -> tuple[list[str], list[str]]:
    """The compiler and the archiver, as commands that hold in another folder."""
    words = compiler.facts["command"]
    cc = [f"{root}/{w}" if "/" in w and os.path.isfile(f"{root}/{w}") else w for w in words]
    ar = (
        [*cc[: cc.index("cc")], "ar"]
        if "cc" in cc[1:] and "zig" in compiler.facts["name"]
        else ["ar"]
    )
    return [*cc, *compiler.flags], shlex.split(os.environ.get("AR", "")) or ar


def _compiled(
    name: str, files: Mapping[str, bytes], cc: Sequence[str], ar: Sequence[str]
) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        for path, content in files.items():
            (file := Path(scratch, path)).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        folder, shared, static = Path(scratch, "src"), f"lib{name}.so", f"lib{name}.a"
        _run([*cc, *_FLAGS, "-c", f"{name}.c", "-o", f"{name}.o"], folder)
        linking = [*_LINK_FLAGS, f"-Wl,-soname,{shared}", *SYSTEM_LIBRARIES]
        _run([*cc, f"{name}.o", *linking, "-o", shared], folder)
        _run([*ar, "rcsD", static, f"{name}.o"], folder)
        return {f"lib/{each}": (folder / each).read_bytes() for each in (shared, static)}


def _check_names(library: str, functions: Sequence[Function]) -> None:
    own = (f"{library}_{each}" for each in ("status", "last_error", "last_variant"))
    names = collections.Counter([*own, *(each.name for each in functions)])
    for function in (each for each in functions if names[each.name] > 1):
        raise BuildError(
            f"two things would be named {function.name} in C; rename {function.kernel}"
        )


def _publish(outputs: Outputs, files: Mapping[str, bytes]) -> None:
    begin_package(outputs, CLIB)
    for path in files:
        outputs.require_free(f"{CLIB}/{path}")
    for path, content in files.items():
        outputs.ensure(f"{CLIB}/{path}", content)
    for folder, _, names in os.walk(top := outputs.full(CLIB), topdown=False):
        paths = (os.path.relpath(f"{folder}/{name}", top) for name in names)
        for path in (each for each in paths if each not in files):
            outputs.remove(f"{CLIB}/{path}")
        if names and not os.listdir(folder):
            os.rmdir(folder)


def write_clib(runner: Runner, name: str | None, version: str | None, source: str | None) -> str:
    """Of the project's bundle, or of another. Returns what to say of it."""
    if sys.platform != "linux":
        raise BuildError("C libraries are written only on Linux")
    about = read_metadata(root := runner.services.root, name, version)
    contents, name = read_contents(source or f"{root}/{BUNDLE}"), about.package
    total = len([*contents.variants])
    contents.drop_other_platforms()
    functions = [f for pair in sorted(contents.kernels.items()) for f in functions_of(name, *pair)]
    if not functions:
        raise BuildError("the bundle has no kernel for this CPU or for an NVIDIA GPU")
    _check_names(name, functions)
    files = {f"src/{path}": content for path, content in sources(name, functions, contents).items()}
    files[f"include/{name}.h"] = header(name, functions).encode()
    baseline = find_target("aarch64" if "aarch64" in cpu().provides else "x86-64")
    compiler = Compilers(runner).find("c", baseline, (), ())
    files |= _compiled(name, files, *_tools(root, compiler)) | packages(about)
    _publish(outputs := Outputs(root), files)
    finish_package(outputs, CLIB, source)
    dropped = total - sum(len(each.variants) for each in functions)
    remark = f", without {count(dropped, 'variant')} for AMD GPUs or other platforms" * bool(
        dropped
    )
    return f"wrote {CLIB} with {count(len(functions), 'function')} in {name}.h{remark}"
