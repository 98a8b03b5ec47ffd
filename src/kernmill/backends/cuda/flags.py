"""Translates flags that were written for nvcc or a host compiler, for nvcc and for NVRTC."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence

# The flags whose value may be the next word, with their long names.
_WITH_VALUES = {
    "-Xcompiler": "--compiler-options", "-Xlinker": "--linker-options",
    "-Xptxas": "--ptxas-options", "-ccbin": "--compiler-bindir", "-arch": "--gpu-architecture",
    "-code": "--gpu-code", "-gencode": "--generate-code", "-I": "--include-path",
    "-isystem": "--system-include", "-include": "--pre-include", "-D": "--define-macro",
    "-U": "--undefine-macro", "-L": "--library-path", "-l": "--library", "-std": "--std",
    "-maxrregcount": "--maxrregcount", "-Werror": "--Werror", "-cudart": "--cudart",
    "-diag-suppress": "--diag-suppress", "-t": "--threads", "-x": "--x",
    "-o": "--output-file", "-odir": "--output-directory", "-MF": "--dependency-output",
    "-MT": "--dependency-target-name", "-optf": "--options-file", "-keep-dir": "--keep-dir",
    "-rdc": "--relocatable-device-code", "-default-stream": "--default-stream",
    "-Xcudafe": "--cudafe-options", "-Xfatbin": "--fatbin-options", "-Xnvlink": "--nvlink-options",
    "-ftz": "--ftz", "-fmad": "--fmad", "-prec-div": "--prec-div", "-prec-sqrt": "--prec-sqrt",
}  # fmt: skip
_SHORT = {long: short for short, long in _WITH_VALUES.items()}
_KINDS_OF_WERROR = re.compile(
    r"(all-warnings|cross-execution-space-call|reorder|default-stream-launch|ext-lambda-captures-this"
    r"|missing-launch-bounds|deprecated-declarations|,)+"
)
# The config chooses the target, the outputs are fixed, and nothing is linked.
_IGNORED = re.compile(
    r"-(arch|code|gencode|Xlinker|Xfatbin|Xnvlink|L|l|cudart|t|x|rdc|o|odir|MF|MT|keep-dir)(=.*)?"
    r"|-Wl,.*|-t\d+|-M(M?D|P)|--?(shared|c|compile|rdynamic|static|dc|device-c|dlto|cubin|ptx|fatbin)"
    r"|--?(keep|save-temps|res-usage|resource-usage|v|verbose)"
)
_FOR_THE_HOST = re.compile(
    rf"-W(?!error={_KINDS_OF_WERROR.pattern}$|no-deprecated-gpu-targets).*"
    r"|-O(s|z|g|fast)|-f(?!tz|mad|orward|random-seed).*"
    r"|-m(?!axrregcount|64).*|-pthread|-pedantic|-pipe|-g\d"
)
# Flags that apply only to host code, or that are NVRTC's default.
_NOT_FOR_NVRTC = re.compile(
    r"-(Xcompiler|Xcudafe|ccbin|Werror|default-stream)=.*|--?allow-unsupported-compiler"
    r"|-O\w?|-g|-m64|--?forward-unknown-to-host-.*"
    r"|--?(expt-relaxed-constexpr|(expt-)?extended-lambda|Wno-deprecated-gpu-targets)"
)
_MAX_NESTING = 8
_NVRTC_SPELLINGS = {"-Xptxas": "--ptxas-options", "-isystem": "-I"}


def _normalized(words: Sequence[str]) -> Iterator[str]:
    """Each flag as one word: its short name, and `=` before any value."""
    left = list(words)
    while left:
        name, equals, value = left.pop(0).partition("=")
        name = _SHORT.get(name, name)
        if name == "-Werror" and not value and not _KINDS_OF_WERROR.fullmatch("".join(left[:1])):
            name, equals, value = "-Werror", "=", "all-warnings"
        elif name in _WITH_VALUES and not equals and left:
            equals, value = "=", left.pop(0)
        elif attached := re.fullmatch(r"(?!-line|-lto)(-isystem|-[IDULl])(.+)", name):
            name, equals, value = attached[1], "=", attached[2] + equals + value
        if name == "-std":  # the checks of a function's types are C++14
            value = re.sub(r"(98|03|0x|11)$", "14", value.replace("gnu++", "c++"))
        is_a_list = name in ("-I", "-isystem", "-include", "-optf", "-Xptxas")
        yield from (name + equals + each for each in (value.split(",") if is_a_list else [value]))


def expand_option_files(
    words: Sequence[str], read: Callable[[str], str], depth: int = 0
) -> list[str]:
    """Replaces each `--options-file` by the flags in it. Raises ValueError."""
    if not values_of(words, "-optf"):
        return list(words)
    if depth > _MAX_NESTING:
        raise ValueError("an options file names itself")
    found = []
    for flag in _normalized(words):
        name, _, path = flag.partition("=")
        if name == "-optf":
            found += expand_option_files(shlex.split(read(path)), read, depth + 1)
        else:
            found.append(flag)
    return found


def values_of(words: Sequence[str], *names: str) -> list[str]:
    pairs = (flag.partition("=") for flag in _normalized(words))
    return [value for name, _, value in pairs if name in names]


def default_standard(words: Sequence[str]) -> list[str]:
    return [] if values_of(words, "-std") else ["-std=c++17"]


def for_nvcc(words: Sequence[str]) -> list[str]:
    flags = (flag for flag in _normalized(words) if not _IGNORED.fullmatch(flag))
    return [f"-Xcompiler={flag}" if _FOR_THE_HOST.fullmatch(flag) else flag for flag in flags]


def for_nvrtc(words: Sequence[str]) -> list[str]:
    """The host's macros count, since under nvcc the host's preprocessor reads device code too."""
    hosts = [word for each in values_of(words, "-Xcompiler") for word in re.split("[ ,]", each)]
    kept = []
    for flag in for_nvcc([*words, *(word for word in hosts if word[:2] in ("-D", "-U", "-I"))]):
        name, equals, value = flag.partition("=")
        if not _NOT_FOR_NVRTC.fullmatch(flag):
            name = _NVRTC_SPELLINGS.get(name, name)
            kept.append(name + ("" if name in ("-I", "-D", "-U") else equals) + value)
    return kept
