"""Which files a compile read, and where a new file would have been read instead."""

import functools
import os
import re
from collections.abc import Sequence

from ...util.files import Signature, signature
from .process import read_text

# In a make rule, a run of backslashes before a space is halved, and an odd one escapes it.
_WORD = re.compile(r"(?:\\\\|\\[ \t]|[^ \t\n])+")
_HAS_INCLUDE = re.compile(r'__has_include(?:_next)?\s*\(\s*[<"]([^>"\n]+)[>"]')

# A macro that stands for a file's name, which `__has_include(MACRO)` may ask for.
NAMED_BY_A_MACRO = re.compile(r'#[ \t]*define[ \t]+\w+[ \t]+[<"]([\w./-]+\.[A-Za-z]\w*)[>"]')


def _optional_headers(text: str) -> list[str]:
    return _HAS_INCLUDE.findall(text) + NAMED_BY_A_MACRO.findall(text)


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
def _asked_for(path: str, version: Signature | None) -> list[str]:
    return _optional_headers(read_text(path))


def _spellings(path: str) -> tuple[str, str, str]:
    """Compilers tidy a header's path, or resolve its links, but list folders as they were given."""
    return os.path.join(os.getcwd(), path), os.path.abspath(path), os.path.realpath(path)


@functools.lru_cache(maxsize=64)
def _earlier_places(headers: tuple[str, ...], folders: tuple[str, ...]) -> set[str]:
    places: set[str] = set()
    prefixes = [{f"{spelling}/" for spelling in _spellings(folder)} for folder in folders]
    for header in {spelling for path in headers for spelling in _spellings(path)[:2]}:
        for position, spellings in enumerate(prefixes):
            for name in (header[len(each) :] for each in spellings if header.startswith(each)):
                places.update(f"{earlier}/{name}" for earlier in folders[:position])
    return places


def not_the_systems(headers: Sequence[str], system: Sequence[str]) -> list[str]:
    prefixes = tuple(f"{folder}/" for folder in system if folder.startswith("/usr/"))
    return [header for header in headers if not header.startswith(prefixes)]


def shadows(
    source: str, headers: Sequence[str], folders: Sequence[str], system: Sequence[str]
) -> set[str]:
    """The paths whose appearance could change the compile.

    Compilers list the headers that they found, and not the names that they looked for. So every
    name that a header could have been found by is tried in every folder that comes earlier,
    and a quoted include looks beside its own file before anywhere else.
    """
    own = not_the_systems(headers, system)
    beside = dict.fromkeys(os.path.dirname(header) or "." for header in own)
    order = (*beside, *folders, *system)
    optional = set(_optional_headers(source))
    optional.update(name for header in own for name in _asked_for(header, signature(header)))
    places = {os.path.join(folder, name) for folder in order for name in optional}
    return (places | _earlier_places(tuple(headers), order)) - set(headers)
