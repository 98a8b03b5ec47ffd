"""The files that a compiler's flags name, also behind -Wl, and inside response files."""

import itertools
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence

from ...errors import BuildError
from .process import read_text

# These forward a list of flags to another program. The -X forms are nvcc's.
_FORWARDED = re.compile(r"-W[lpa],|-X(?:compiler|ptxas|cudafe)=")
_RESPONSE_FILE = re.compile(r"@|(?:-optf|--options-file)=")
_WORD = re.compile(r"""(?:\\.|"(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?|[^\s\\"'])+""", re.DOTALL)
_QUOTING = re.compile(r"""\\(.)|"((?:\\.|[^"\\])*)"?|'((?:\\.|[^'\\])*)'?""", re.DOTALL)
_FLAGS_WITH_A_FILE = ("-T", "-specs", "--specs", "-include-pch", "--config", "-load")
# These name outputs, or headers, which the compiler's dependency file lists anyway.
_NO_INPUT = re.compile(
    r"--?(Map|MD|MMD|MF|o|dependency-file|out-implib|a[a-z]*|f(opt-info|dump|time-trace)[\w-]*"
    r"|foptimization-record-file|fprofile-(generate|instr-generate|note)|include|imacros|D.*)"
)
_MAX_NESTING = 32


def split_flags(origin: str, text: str) -> list[str]:
    """Splits as a shell would. `origin` is the variable or setting that holds the text."""
    try:
        return shlex.split(text)
    except ValueError as error:
        raise BuildError(f"cannot split {origin}: {error}") from None


def _unquoted(found: re.Match[str]) -> str:
    return found[1] or re.sub(r"(?s)\\(.)", r"\1", found[2] or found[3] or "")


def split_response_file(text: str) -> list[str]:
    """Splits as gcc and clang do: a backslash also escapes inside single quotes."""
    return [_QUOTING.sub(_unquoted, word) for word in _WORD.findall(text)]


def expand_response_files(
    flags: Sequence[str], read: Callable[[str], str], depth: int = 0
) -> list[str]:
    """Replaces each `@file` by the flags in it, also behind `-Wa,`."""
    if depth > _MAX_NESTING:
        raise BuildError("a response file names itself")
    found = []
    for flag in flags:
        if flag.startswith("@"):
            found += expand_response_files(split_response_file(read(flag[1:])), read, depth + 1)
        elif flag.startswith("-Wa,") and ",@" in flag:
            inner = expand_response_files(flag.split(",")[1:], read, depth + 1)
            found.append(",".join(["-Wa", *inner]))
        else:
            found.append(flag)
    return found


class FlagReader:
    """Reads a command's flags, with forwarded flags and response files expanded."""

    def __init__(self, flags: Sequence[str]) -> None:
        self.response_files: list[str] = []  # also those that do not exist
        self._words = list(self._unwrap(flags, is_in_a_file=False))

    def _unwrap(self, flags: Sequence[str], is_in_a_file: bool) -> Iterator[tuple[str, bool]]:
        """Yields each word, and whether it came from a response file."""
        for before, flag in itertools.pairwise(["", *flags]):
            if before in ("-optf", "--options-file"):
                flag = f"@{flag}"
            if prefix := _FORWARDED.match(flag):
                separator = "," if flag.startswith("-W") else "[, ]"
                yield from self._unwrap(re.split(separator, flag[prefix.end() :]), is_in_a_file)
            elif prefix := _RESPONSE_FILE.match(flag):
                if (path := flag[prefix.end() :]) and path not in self.response_files:
                    self.response_files.append(path)
                    words = split_response_file(read_text(path))
                    yield from self._unwrap(words, is_in_a_file=True)
            elif flag not in ("-Xlinker", "-Xassembler", "-Xpreprocessor", "-Xclang"):
                yield flag, is_in_a_file

    def values(self, option: str) -> list[str]:
        """The values of an option such as -I, which are attached to it or are the next word."""
        pairs = itertools.pairwise([*(word for word, _ in self._words), ""])
        found = (word[len(option) :] or after for word, after in pairs if word.startswith(option))
        return [value for value in found if value]

    def files(self) -> list[str]:
        """The existing files that the flags name: response and specs files, plugins, scripts."""
        named = list(self.response_files)
        for (before, _), (word, is_in_a_file) in itertools.pairwise([("", False), *self._words]):
            option, has_value, value = word.partition("=")
            if word.startswith("-"):
                named += [value] if has_value and not _NO_INPUT.fullmatch(option) else []
            elif before in _FLAGS_WITH_A_FILE or (is_in_a_file and not _NO_INPUT.fullmatch(before)):
                named.append(word)
        return [path for path in dict.fromkeys(named) if os.path.isfile(path)]
