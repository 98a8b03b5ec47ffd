"""Preprocesses a source in a worker, to learn which macros it uses and what it declares.

A macro whose value is not given is defined as its own name. If -Wunused-macros reports it, no value
of it can change the text. Any other macro counts as used, so a compiler without that warning only
loses the sharing of objects.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...execute.action import SOURCE, Job, Product
from ...util.files import read_or_none
from ...util.text import decode
from ..tools.headers import non_system_headers
from . import prototype, storage
from .declarations import conflicting_names, declarations, mentions, without_system_headers
from .invocation import Compilation, CompilerPaths, UnitKey
from .languages import ASSEMBLY, CXX, without_linker_flags

# How a function may appear in a source, from the strongest evidence to the weakest.
DEFINES, DEFINES_STATIC, DECLARES, ASSEMBLES, MENTIONS = range(5)


@dataclass(frozen=True)
class PreprocessKey(UnitKey):
    macros: Mapping[str, str]
    functions: Sequence[str]  # the names to look for
    passed: Sequence[str]  # the macros whose values `call` passes


class Preprocessed(NamedTuple):
    used: Sequence[str]  # the macros that the source uses
    taken: Sequence[str]  # the used macros whose names it also declares
    dtypes: Sequence[str]  # the dtypes whose storage types it uses
    functions: Mapping[str, int | None]  # how each appears, such as DEFINES


def _find_function(text: str, own: str, name: str, language: str) -> int | None:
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
    macros, functions, path = job.key.macros, job.key.functions, f"{job.scratch}/preprocessed"
    lines = [f'#line 1 "<macro {n}>"\n#define {n} {value}\n' for n, value in macros.items()]
    flags = prototype.with_warnings(without_linker_flags(job.local_paths.flags))
    source = "".join([*lines, f'#line 1 "{SOURCE}"\n', job.sources[0]])
    compilation = Compilation(job, source, flags, "studied")
    compilation.compile("-Wno-error", "-Wunused-macros", "-E", "-o", path)
    if compilation.status not in (0, 1) or not compilation.has_listed_headers:
        raise compilation.error("text")
    inputs = compilation.inputs()
    read = [path for path in inputs.read if not re.search(r"\.[gp]ch(/|$)", path)]
    unused = set(re.findall(r"(?m)^<macro (\w+)>:.*unused-macros\]", compilation.output))
    raw = _as_written(job.sources[0], read) if unused or compilation.status else ""
    # It may fail on an #error about a macro that has no value yet.
    text = raw if compilation.status else decode(read_or_none(path) or b"")
    # Some pragmas expand their macros only at compile time, and push_macro hides a use.
    unused -= set(re.findall(r"\w+", " ".join(re.findall(r"(?m)^[ \t]*#[ \t]*pragma.*", text))))
    unused -= set(re.findall(r'push_macro\s*\(\s*\\?"(\w+)', raw))
    own_headers = non_system_headers(read, job.local_paths.compiler.header_folders)
    own_words = set(re.findall(r"\w+", _as_written(job.sources[0], own_headers)))
    # A macro that a header redefines counts as used, so that the compile reports it.
    used = set(macros) - (unused - own_words.intersection(re.findall(r"define[ \t]+(\w+)", raw)))
    # A name that only system headers have, such as `width`, is meant for another source.
    optional = [*job.key.passed, *used - own_words]
    taken = used & conflicting_names(text, optional, compilation.language == CXX) if used else set()
    own = without_system_headers(text)
    dtypes = storage.types_used_in(own) + (["float16"] if "_Float16" in own else [])
    found = {name: _find_function(text, own, name, compilation.language) for name in functions}
    return Product(Preprocessed(sorted(used), sorted(taken), dtypes, found), {}, *inputs)
