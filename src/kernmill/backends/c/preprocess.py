"""Preprocesses a source in a worker, to learn which macros it uses and what it declares.

A macro whose value is not given is defined as its own name. If the preprocessor never touches it,
no value of it can change the text. Silence counts as use, so a compiler that does not report
unused macros only loses the sharing.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...execute.action import SOURCE, Job, Product
from ...util.files import read_or_none
from ...util.text import decode
from ..tools.headers import not_the_systems
from . import prototype, storage
from .declarations import declarations, mentions, taken_names, without_system_headers
from .invocation import Compilation
from .keys import CompilerPaths, UnitKey
from .languages import ASSEMBLY, CXX, without_linker_flags

# How a source may know a function, the surest first.
DEFINES, DEFINES_STATIC, DECLARES, ASSEMBLES, MENTIONS = range(5)


@dataclass(frozen=True)
class PreprocessKey(UnitKey):
    macros: Mapping[str, str]
    functions: Sequence[str]  # the names to look for
    passed: Sequence[str]  # the macros whose values `call` passes


class Preprocessed(NamedTuple):
    used: Sequence[str]  # the macros that the source uses
    taken: Sequence[str]  # those of them whose names it declares as something else
    dtypes: Sequence[str]  # those whose storage types it uses
    functions: Mapping[str, int | None]  # how it knows each, such as DEFINES


def _knowledge(text: str, own: str, name: str, language: str) -> int | None:
    if language == ASSEMBLY:
        return ASSEMBLES if re.search(rf"(?<![\w.])_?{name}\b", own) else None
    found = [
        (DEFINES_STATIC if each.is_static else DEFINES) if each.is_definition else DECLARES
        for each in declarations(own, name)
    ]
    return min(found) if found else MENTIONS if mentions(text, name) else None


def _as_written(source: str, headers: Iterable[str]) -> str:
    return "\n".join([source, *(decode(read_or_none(h) or b"") for h in headers)])


def preprocess(job: Job[PreprocessKey, CompilerPaths]) -> Product[Preprocessed]:
    compilation, path = Compilation(job, "studied"), f"{job.scratch}/preprocessed"
    macros, functions = job.key.macros, job.key.functions
    lines = [f'#line 1 "<macro {n}>"\n#define {n} {value}\n' for n, value in macros.items()]
    flags = prototype.with_warnings(without_linker_flags(job.local_paths.flags))
    compilation.compile(
        "".join([*lines, f'#line 1 "{SOURCE}"\n', job.sources[0]]),
        *(*flags, "-Wno-error", "-Wunused-macros", "-E", "-o", path),
    )
    if compilation.status not in (0, 1) or not compilation.has_listed_headers:
        raise compilation.error("text")
    inputs = compilation.inputs()
    read = [path for path in inputs.read if not re.search(r"\.[gp]ch(/|$)", path)]
    unused = set(re.findall(r"(?m)^<macro (\w+)>:.*unused-macros\]", compilation.output))
    raw = _as_written(job.sources[0], read) if unused or compilation.status else ""
    # It may fail on an #error about a macro that has no value yet.
    text = raw if compilation.status else decode(read_or_none(path) or b"")
    # Some pragmas expand their macros only when they are compiled, and one puts them aside.
    unused -= set(re.findall(r"\w+", " ".join(re.findall(r"(?m)^[ \t]*#[ \t]*pragma.*", text))))
    unused -= set(re.findall(r'push_macro\s*\(\s*\\?"(\w+)', raw))
    own_headers = not_the_systems(read, job.local_paths.compiler.header_folders)
    spoken = set(re.findall(r"\w+", _as_written(job.sources[0], own_headers)))
    # One that a header defines anew is given too, so that the compile can object.
    used = set(macros) - (unused - spoken.intersection(re.findall(r"define[ \t]+(\w+)", raw)))
    # What only the system's headers speak of, such as `width`, is meant for another source.
    optional = [*job.key.passed, *used - spoken]
    taken = used & taken_names(text, optional, compilation.language == CXX) if used else set()
    own = without_system_headers(text)
    dtypes = storage.mentioned(own) + (["float16"] if "_Float16" in own else [])
    known = {name: _knowledge(text, own, name, compilation.language) for name in functions}
    return Product(Preprocessed(sorted(used), sorted(taken), dtypes, known), {}, *inputs)
