"""The entry of compile_commands.json for a C or C++ source, which editors read."""

from kernmill_runtime.dtypes import DTYPES

from ...cache.dependency_tracker import DependencyTracker
from ...model.variants import Variant
from ...util.text import decode
from ..c_syntax import template_arguments
from ..interface import CompileCommand
from . import unit
from .compilers import Compiler
from .languages import include_folders, language_of, without_linker_flags

# A plain file is read without kernmill's prelude, so these stand in for its storage types.
_STORAGE = {d.c: f"uint{8 * d.size}_t" for d in DTYPES.values() if d.c.startswith("kernmill_")}


def _macros(variant: Variant, tracker: DependencyTracker) -> list[str]:
    macros = unit.macros(variant, decode(tracker.read(variant.implementation.source)))
    for name in template_arguments(variant):  # the template may be in a header
        macros.pop(name, None)
    flags = []
    for name, value in macros.items():
        held = next((c for prefix, c in _STORAGE.items() if value.startswith(prefix)), value)
        is_conversion = value.startswith("kernmill_") and value.endswith("_float")
        flags.append(f"-D{name}={'(float)' if is_conversion else held}")
    return flags


def compile_command(
    variant: Variant, rendered: str, compiler: Compiler, tracker: DependencyTracker
) -> CompileCommand:
    """Names a plain source itself, since people edit that, and a template's rendered output."""
    implementation = variant.implementation
    file = rendered if implementation.is_template else implementation.source
    arguments = [
        *compiler.info.command,
        *(f"-I{folder}" for folder in include_folders(implementation)),
        *without_linker_flags(compiler.flags),
    ]
    if not implementation.is_template:
        arguments += ["-include", "stddef.h", "-include", "stdint.h", *_macros(variant, tracker)]
    return CompileCommand(file, [*arguments, "-x", language_of(file), "-c", file])
