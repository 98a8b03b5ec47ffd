"""Finds the headers that a compile read, and the paths where a new header would shadow one."""

import functools
import os
import re
from collections.abc import Sequence

from ...util.files import Signature, signature
from .process import read_text

# In a make rule, a run of backslashes before a space is halved, and an odd one escapes it.
_WORD = re.compile(r"(?:\\\\|\\[ \t]|[^ \t\n])+")
_HAS_INCLUDE = re.compile(r'__has_include(?:_next)?\s*\(\s*[<"]([^>"\n]+)[>"]')

# A macro that expands to a header's name, which `__has_include(MACRO)` may test.
HEADER_NAME_MACRO = re.compile(r'#[ \t]*define[ \t]+\w+[ \t]+[<"]([\w./-]+\.[A-Za-z]\w*)[>"]')


def _optional_headers(text: str) -> list[str]:
    return _HAS_INCLUDE.findall(text) + HEADER_NAME_MACRO.findall(text)


def _unescape(word: str) -> str:
    word = re.sub(r"(\\+)([ \t])", lambda run: run[1][: len(run[1]) // 2] + run[2], word)
    return word.replace("\\#", "#").replace("$$", "$")


def parse_rule(text: str) -> list[str]:
    """The prerequisites of the first rule in a compiler's dependency file."""
    rule = text.replace("\\\n", " ").partition("\n")[0]
    return [_unescape(word) for word in _WORD.findall(rule.partition(": ")[2])]


def parse_linker_rule(text: str) -> list[str]:
    """Linkers put one file on a line, and GNU ld escapes nothing."""
    lines = text.partition("\n\n")[0].split("\n")[1:]
    names = [line.removesuffix("\\").strip() for line in lines]
    return [name if os.path.exists(name) else _unescape(name) for name in names if name]


@functools.lru_cache(maxsize=4096)
def _optional_in(path: str, version: Signature | None) -> list[str]:
    return _optional_headers(read_text(path))


def _spellings(path: str) -> tuple[str, str, str]:
    """Compilers normalize a header's path or resolve its links, but list folders as given."""
    return os.path.join(os.getcwd(), path), os.path.abspath(path), os.path.realpath(path)


@functools.lru_cache(maxsize=64)
def _earlier_paths(headers: tuple[str, ...], folders: tuple[str, ...]) -> set[str]:
    paths: set[str] = set()
    prefixes = [{f"{spelling}/" for spelling in _spellings(folder)} for folder in folders]
    for header in {spelling for path in headers for spelling in _spellings(path)[:2]}:
        for position, spellings in enumerate(prefixes):
            for name in (header[len(each) :] for each in spellings if header.startswith(each)):
                paths.update(f"{earlier}/{name}" for earlier in folders[:position])
    return paths


def non_system_headers(headers: Sequence[str], system: Sequence[str]) -> list[str]:
    prefixes = tuple(f"{folder}/" for folder in system if folder.startswith("/usr/"))
    return [header for header in headers if not header.startswith(prefixes)]


def shadowing_paths(
    source: str, headers: Sequence[str], folders: Sequence[str], system: Sequence[str]
) -> set[str]:
    """The paths at which a new file could change the compile.

    Compilers list the headers that they found, and not the names that they searched for. So each
    name that could have led to a header is joined with each folder that is searched earlier. For a
    quoted include, that is first of all the folder of the including file.
    """
    own = non_system_headers(headers, system)
    beside = dict.fromkeys(os.path.dirname(header) or "." for header in own)
    order = (*beside, *folders, *system)
    optional = set(_optional_headers(source))
    optional.update(name for header in own for name in _optional_in(header, signature(header)))
    paths = {os.path.join(folder, name) for folder in order for name in optional}
    return (paths | _earlier_paths(tuple(headers), order)) - set(headers)
