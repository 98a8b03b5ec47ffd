"""Which language a source is in, and which flags are meant for it."""

import os
import re
from collections.abc import Sequence

from ...config.spec import Implementation

# As a compiler's -x names them.
C, CXX, ASSEMBLY = "c", "c++", "assembler-with-cpp"

_CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++", ".C", ".hh", ".hpp", ".hxx")
_FOR_THE_LINKER = re.compile(
    r"-[lL]|-Wl,|-fuse-ld=|-static|-rdynamic$|[^-@].*\.(a|o|c|S|dylib|so[.\d]*)$"
)
_LINKER_FLAGS_WITH_A_WORD = ("-l", "-L", "-Xlinker", "-framework", "-z", "-u")


def language_of(source: str) -> str:
    name = source.removesuffix(".j2")
    return CXX if name.endswith(_CXX_SUFFIXES) else ASSEMBLY if name.endswith((".S", ".s")) else C


def is_one_unit(implementation: Implementation) -> bool:
    """Whether one call of the C compiler makes the whole library."""
    has_more = implementation.sources[1:] or implementation.libraries or implementation.plugins
    return not has_more and language_of(implementation.source) == C


def uses_cxx(implementation: Implementation) -> bool:
    """Whether it needs C++'s library, and may throw."""
    is_named = not {"stdc++", "c++"}.isdisjoint(implementation.libraries)
    return is_named or CXX in map(language_of, implementation.sources)


def include_folders(implementation: Implementation) -> list[str]:
    """For the source at hand."""
    return [os.path.dirname(implementation.source) or ".", *implementation.include]


def flags_for(language: str, flags: Sequence[str]) -> list[str]:
    """Without the other language's standard, which clang would refuse."""
    return [f for f in flags if not f.startswith("-std=") or ("++" in f) == (language == CXX)]


def without_linker_flags(flags: Sequence[str]) -> list[str]:
    kept, words = [], iter(flags)
    for word in words:
        if word in _LINKER_FLAGS_WITH_A_WORD:
            next(words, None)
        elif word in ("-include", "-imacros", "-Xclang", "-mllvm", "-D"):
            kept += [word, next(words, "")]
        elif not _FOR_THE_LINKER.match(word):
            kept.append(word)
    return kept
