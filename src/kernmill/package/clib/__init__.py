"""`clib`: the bundle as a C library, which needs neither Python nor the bundle's files."""

import collections
import os
import sys
from collections.abc import Mapping, Sequence

from kernmill_runtime.cpu import cpu

from ...backends.c.compilers import Compilers
from ...cache.outputs import Outputs
from ...cache.stamps import Stamps
from ...errors import BuildError
from ...execute.runner import Runner
from ...model.project import BUNDLE, CLIB
from ...model.targets import find_target
from ...util.files import digest_json
from ...util.text import count
from ..contents import read_contents
from ..metadata import read_metadata
from ..packages import begin_package, finish_package, package_stamp
from .compiling import compile_library, toolchain_identity
from .interface import Function, all_functions
from .package_configs import package_configs
from .sources import soname

_WHY_NOT_CAPTURED = "whose grids only the program in Python can compute"


def _check_names(library: str, functions: Sequence[Function]) -> None:
    own = (f"{library}_{each}" for each in ("status", "last_error", "last_variant"))
    names = collections.Counter([*own, *(each.name for each in functions)])
    for function in (each for each in functions if names[each.name] > 1):
        raise BuildError(
            f"two things would be named {function.name} in C; rename {function.kernel}"
        )


def _publish(outputs: Outputs, files: Mapping[str, bytes], links: Mapping[str, str]) -> None:
    begin_package(outputs, CLIB)
    for path in (*files, *links):
        outputs.require_free(f"{CLIB}/{path}")
    for path, content in files.items():
        outputs.ensure(f"{CLIB}/{path}", content)
    for path, target in links.items():
        outputs.ensure_link(f"{CLIB}/{path}", target)
    for folder, _, names in os.walk(top := outputs.full(CLIB), topdown=False):
        paths = (os.path.relpath(f"{folder}/{name}", top) for name in names)
        for path in (each for each in paths if each not in files and each not in links):
            outputs.remove(f"{CLIB}/{path}")
        if names and not os.listdir(folder):
            os.rmdir(folder)


def write_clib(runner: Runner, name: str | None, version: str | None, source: str | None) -> str:
    """Packages the project's bundle, or the one at `source`. Returns a message for the user."""
    if sys.platform != "linux":
        raise BuildError("C libraries are written only on Linux")
    about = read_metadata(root := runner.services.root, name, version)
    contents, name = read_contents(source or f"{root}/{BUNDLE}"), about.package
    baseline = find_target("aarch64" if "aarch64" in cpu().provides else "x86-64")
    compiler = Compilers(runner).find("c", baseline, (), ())
    runner.tracker.variables("AR")
    manifest = digest_json(contents.kernels)
    context = digest_json([root, about, source, manifest, toolchain_identity(runner, compiler)])
    if (stamps := Stamps(root)).check(package_stamp(CLIB), context):
        return f"{CLIB} is up to date"
    captured = [kernel for kernel, entry in contents.kernels.items() if "captured" in entry]
    for kernel in captured:
        del contents.kernels[kernel]
    if captured and not contents.kernels:
        raise BuildError(f"the bundle has only captured kernels, {_WHY_NOT_CAPTURED}")
    total = len(contents.variants)
    contents.drop_other_platforms()
    functions = all_functions(name, contents.kernels)
    if not functions:
        raise BuildError("the bundle has no kernel for this CPU or for an NVIDIA GPU")
    _check_names(name, functions)
    shared, outputs = soname(name, functions), Outputs(root, runner.tracker.watched)
    files = compile_library(runner, compiler, name, shared, contents)
    files |= package_configs(about, shared, outputs.full(CLIB))
    _publish(outputs, files, {f"lib/lib{name}.so": shared})
    finish_package(outputs, CLIB, source)
    if runner.tracker.inputs_unchanged:
        outputs.write(package_stamp(CLIB), stamps.make(context, outputs.watched))
    dropped = total - sum(len(each.variants) for each in functions if not each.takes_strides)
    message = f"wrote {CLIB} with {count(len(functions), 'function')} in {name}.h"
    if dropped:
        message += f", without {count(dropped, 'variant')} for AMD GPUs or other platforms"
    if captured:
        message += f"; it leaves out {count(len(captured), 'captured kernel')}, {_WHY_NOT_CAPTURED}"
    return message
