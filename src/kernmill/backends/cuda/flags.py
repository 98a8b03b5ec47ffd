"""Flags as people give them to nvcc or to a host compiler, for each of the two compilers."""

import re
from collections.abc import Iterator, Sequence

# Those whose value may be the next word, with their long names.
_WITH_VALUES = {
    "-Xcompiler": "--compiler-options", "-Xlinker": "--linker-options",
    "-Xptxas": "--ptxas-options", "-ccbin": "--compiler-bindir", "-arch": "--gpu-architecture",
    "-code": "--gpu-code", "-gencode": "--generate-code", "-I": "--include-path",
    "-isystem": "--system-include", "-include": "--pre-include", "-D": "--define-macro",
    "-U": "--undefine-macro", "-L": "--library-path", "-l": "--library", "-std": "--std",
    "-maxrregcount": "--maxrregcount", "-Werror": "--Werror", "-cudart": "--cudart",
    "-diag-suppress": "--diag-suppress", "-t": "--threads", "-x": "--x",
}  # fmt: skip
_SHORT = {long: short for short, long in _WITH_VALUES.items()}
_KINDS_OF_WERROR = re.compile(r"[a-z]+(-[a-z]+)*(,[a-z-]+)*")
# The target is the config's to choose, and nothing is linked.
_POINTLESS = re.compile(
    r"-(arch|code|gencode|Xlinker|L|l|cudart|t|x)(=.*)?|-Wl,.*|--?(shared|c|rdynamic|static)"
)
_FOR_THE_HOST = re.compile(
    r"-W(?!error=|no-deprecated-gpu-targets).*|-f(?!tz|mad|orward|random-seed).*"
    r"|-m(?!axrregcount|64).*|-pthread|-pedantic|-pipe|-g\d"
)
# What means nothing where there is no host code, or is NVRTC's way in any case.
_NOT_FOR_NVRTC = re.compile(
    r"-(Xcompiler|ccbin|Werror)=.*|-O\w?|-g|-m64|--?forward-unknown-to-host-.*"
    r"|--?(expt-relaxed-constexpr|(expt-)?extended-lambda|Wno-deprecated-gpu-targets)"
)
_NVRTC_SPELLINGS = {"-Xptxas": "--ptxas-options", "-isystem": "-I"}


def _joined(words: Sequence[str]) -> Iterator[str]:
    """Each flag as one word: its short name, and `=` before any value."""
    left = list(words)
    while left:
        name, equals, value = left.pop(0).partition("=")
        name = _SHORT.get(name, name)
        if name == "-Werror" and not _KINDS_OF_WERROR.fullmatch(value or "".join(left[:1])):
            name, equals, value = "-Werror", "=", "all-warnings"
        elif name in _WITH_VALUES and not equals and left:
            equals, value = "=", left.pop(0)
        elif re.fullmatch(r"-[IDULl].+", name) and not re.match("-line|-lto", name):
            name, equals, value = name[:2], "=", name[2:] + equals + value
        yield name + equals + value


def values_of(words: Sequence[str], *names: str) -> list[str]:
    pairs = (flag.partition("=") for flag in _joined(words))
    return [value for name, _, value in pairs if name in names]


def for_nvcc(words: Sequence[str]) -> list[str]:
    flags = (flag for flag in _joined(words) if not _POINTLESS.fullmatch(flag))
    return [f"-Xcompiler={flag}" if _FOR_THE_HOST.fullmatch(flag) else flag for flag in flags]


def for_nvrtc(words: Sequence[str]) -> list[str]:
    """The host's macros count, since under nvcc the host's preprocessor reads device code too."""
    hosts = [word for each in values_of(words, "-Xcompiler") for word in re.split("[ ,]", each)]
    kept = []
    for flag in for_nvcc([*words, *(word for word in hosts if word[:2] in ("-D", "-U", "-I"))]):
        name, equals, value = flag.partition("=")
        if not _NOT_FOR_NVRTC.fullmatch(flag):
            name = _NVRTC_SPELLINGS.get(name, name)
            kept.append(name + equals * (name not in ("-I", "-D", "-U")) + value)
    return kept
