"""Compiles and links a library's sources.

The code takes nearly all of the time, and does not change when only a kernel's binary does. So it
is an object of its own, which the store keeps.
"""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...backends.c.compilers import Compiler
from ...backends.c.headers import parse_rule
from ...errors import BuildError, MissingToolError
from ...store.files import digest_json
from ...workers.action import HERE, Action, Job, Product
from ...workers.runner import Runner
from .binaries import FOLDER, IMAGES, SEPARATE_IMAGES
from .packages import SYSTEM_LIBRARIES

# After the user's own. An object for link-time optimization would look for the binaries again.
_FLAGS = (
    "-std=gnu11", "-O1", "-g0", "-fPIC", "-fvisibility=hidden", "-fwrapv", "-fno-fast-math",
    "-ffp-contract=off", "-fno-lto",
)  # fmt: skip
# With no -O, zig would first build its runtime for debugging, and a sanitizer's.
_LINK_FLAGS = ("-shared", "-O1", "-g0", "-fno-fast-math")
_SHOWN_LINES = 12
_OBJECT = "code.o"
_COMPILE_SECONDS = 3600  # `compile_timeout` is meant for one variant


def _run(command: Sequence[str], folder: Path) -> None:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise MissingToolError(f"a C library needs {command[0]}: {error.strerror}") from None
    if done.returncode:
        raise BuildError(
            "\n".join([f"{command[0]} failed:", *done.stderr.splitlines()[:_SHOWN_LINES]])
        )


def _lay_out(top: str, files: Mapping[str, bytes]) -> Path:
    """Returns the folder that the compiler runs in."""
    for path, content in files.items():
        (file := Path(top, path)).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    return Path(top, "src")


def _tools(root: str, compiler: Compiler) -> tuple[list[str], list[str]]:
    """The compiler and the archiver, as commands that hold in another folder."""
    words = compiler.facts["command"]
    cc = [f"{root}/{w}" if "/" in w and os.path.isfile(f"{root}/{w}") else w for w in words]
    is_zig = "cc" in cc[1:] and "zig" in compiler.facts["name"]
    ar = [*cc[: cc.index("cc")], "ar"] if is_zig else ["ar"]
    return [*cc, *compiler.flags], shlex.split(os.environ.get("AR", "")) or ar


def compile_code(job: Job) -> Product:
    """Runs in a worker."""
    job.announce("the compiler", _COMPILE_SECONDS)
    texts = {path: text.encode() for path, text in job.places["texts"].items()}
    folder = _lay_out(job.scratch, texts)
    arguments = [*_FLAGS, f"-D{SEPARATE_IMAGES}", "-MD", "-MF", "code.d", "-o", _OBJECT]
    _run([*job.places["cc"], *arguments, "-c", job.parts["file"]], folder)
    own = os.path.realpath(job.scratch) + "/"
    headers = filter(os.path.isabs, parse_rule(os.fsdecode((folder / "code.d").read_bytes())))
    read = [path for path in headers if not os.path.realpath(path).startswith(own)]
    return Product({}, {_OBJECT: (folder / _OBJECT).read_bytes()}, read)


def _code_object(
    runner: Runner, compiler: Compiler, cc: Sequence[str], name: str, files: Mapping[str, bytes]
) -> bytes:
    of_images = f"src/{FOLDER}/", f"src/{IMAGES}"
    texts = {path: data.decode() for path, data in files.items() if not path.startswith(of_images)}
    parts = {**compiler.parts, "file": f"{name}.c", "sources": digest_json(texts)}
    places = {"cc": cc, "texts": texts}
    action = Action(f"{__name__}:compile_code", parts, places, devices=[HERE])
    result = runner.look_up(key := runner.key(action))
    stored = runner.services.store.get(result.outputs[_OBJECT]) if result else None
    return stored or runner.perform(action, key).files[_OBJECT]


def compile_library(
    runner: Runner, compiler: Compiler, name: str, soname: str, files: Mapping[str, bytes]
) -> dict[str, bytes]:
    """The shared and the static library, by their paths beside those of `files`."""
    cc, ar = _tools(runner.services.root, compiler)
    objects, static = [f"{name}.o", f"{name}_images.o"], f"lib{name}.a"
    code = _code_object(runner, compiler, cc, name, files)
    with tempfile.TemporaryDirectory() as scratch:
        folder = _lay_out(scratch, {**files, f"src/{objects[0]}": code})
        _run([*cc, *_FLAGS, "-c", "-x", "c", IMAGES, "-o", objects[1]], folder)
        linking = [*_LINK_FLAGS, f"-Wl,-soname,{soname}", *SYSTEM_LIBRARIES]
        _run([*cc, *objects, *linking, "-o", soname], folder)
        _run([*ar, "rcsD", static, *objects], folder)
        return {f"lib/{each}": (folder / each).read_bytes() for each in (soname, static)}
