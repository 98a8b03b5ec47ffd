"""Which language a source is in, and which flags are meant for it."""

import itertools
import os
import re
from collections.abc import Sequence

from ...model.spec import Implementation
from .options import COptions

# As a compiler's -x names them.
C, CXX, ASSEMBLY = "c", "c++", "assembler-with-cpp"

_CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++", ".C", ".hh", ".hpp", ".hxx")
_FOR_THE_LINKER = re.compile(
    r"-[lL]|-Wl,|-fuse-ld=|-static|-rdynamic$|[^-@].*\.(a|o|c|S|dylib|so[.\d]*)$"
)
_FAST_MATH = {"-Ofast": ["-O3"], "-ffast-math": [], "-funsafe-math-optimizations": []}
_FLAGS_WITH_A_WORD = ("-include", "-imacros", "-Xclang", "-mllvm", "-D")
_LINKER_FLAGS_WITH_A_WORD = ("-l", "-L", "-Xlinker", "-framework", "-z", "-u")


def language_of(source: str) -> str:
    name = source.removesuffix(".j2")
    return CXX if name.endswith(_CXX_SUFFIXES) else ASSEMBLY if name.endswith((".S", ".s")) else C


def is_single_source(implementation: Implementation) -> bool:
    """Whether one command of the C compiler can build the whole library."""
    options = COptions.of(implementation)
    has_more = implementation.sources[1:] or options.libraries or options.plugins
    is_fast = not _FAST_MATH.keys().isdisjoint(options.flags)
    return not has_more and not is_fast and language_of(implementation.source) == C


def uses_cxx(implementation: Implementation) -> bool:
    """Whether the library links the C++ standard library, and so may throw."""
    is_named = not {"stdc++", "c++"}.isdisjoint(COptions.of(implementation).libraries)
    return is_named or CXX in map(language_of, implementation.sources)


def include_folders(implementation: Implementation) -> list[str]:
    """The source's own folder, and then those of `include`."""
    return [os.path.dirname(implementation.source) or ".", *COptions.of(implementation).include]


def flags_for(language: str, flags: Sequence[str]) -> list[str]:
    """Drops a -std flag for the other language, which clang would refuse."""
    return [f for f in flags if not f.startswith("-std=") or ("++" in f) == (language == CXX)]


def without_fast_math(flags: Sequence[str]) -> list[str]:
    """At the link, these flags add code that makes the whole process flush subnormals to zero."""
    return [word for flag in flags for word in _FAST_MATH.get(flag, [flag])]


def sources_among(flags: Sequence[str]) -> list[str]:
    suffixes = (".c", ".S", ".s", ".cc", ".cpp", ".cxx", ".c++", ".C")
    return [
        word
        for before, word in itertools.pairwise(("", *flags))
        if word.endswith(suffixes) and word[0] not in "-@" and before not in _FLAGS_WITH_A_WORD
    ]


def without_linker_flags(flags: Sequence[str]) -> list[str]:
    kept, words = [], iter(flags)
    for word in words:
        if word in _LINKER_FLAGS_WITH_A_WORD:
            next(words, None)
        elif word in _FLAGS_WITH_A_WORD:
            kept += [word, next(words, "")]
        elif not _FOR_THE_LINKER.match(word):
            kept.append(word)
    return kept
