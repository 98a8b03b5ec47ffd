"""Supplies the host headers that NVRTC lacks, and finds the files that it reads but never lists."""

import functools
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence

from ...util.files import Signature, signature
from ..tools.headers import HEADER_NAME_MACRO
from ..tools.process import read_text
from ..tools.programs import in_project

_INTEGERS = "".join(
    f"typedef signed {kind} int{bits}_t; typedef unsigned {kind} uint{bits}_t;\n"
    for kind, bits in (("char", 8), ("short", 16), ("int", 32), ("long long", 64))
)
# The types are those that libcu++ declares under NVRTC, so that both may be included.
_STDINT = f"""#pragma once
{_INTEGERS}typedef long long intptr_t; typedef unsigned long long uintptr_t;
typedef unsigned int uint;
"""
_MATH = {
    "INFINITY": "__int_as_float(0x7f800000)",
    "NAN": "__int_as_float(0x7fc00000)",
    "M_E": math.e,
    "M_LOG2E": math.log2(math.e),
    "M_LN2": math.log(2),
    "M_PI": math.pi,
    "M_PI_2": math.pi / 2,
    "M_2_SQRTPI": 2 / math.sqrt(math.pi),
    "M_SQRT2": math.sqrt(2),
    "M_SQRT1_2": math.sqrt(0.5),
}
# NVRTC has built in what device code needs of these. A source that needs more goes to nvcc.
HOST_HEADERS = {
    "stdint.h": _STDINT,
    "cstdint": f"#pragma once\n#include <stdint.h>\nnamespace std {{\n{_INTEGERS}}}\n",
    **dict.fromkeys(("float.h", "cfloat"), "#include <cuda/std/cfloat>\n"),
    **dict.fromkeys(("limits.h", "climits"), "#include <cuda/std/climits>\n"),
    **dict.fromkeys(
        ("math.h", "cmath"),
        "".join(f"#ifndef {name}\n#define {name} {own}\n#endif\n" for name, own in _MATH.items()),
    ),
    **dict.fromkeys(("cstddef", "cstdlib"), "namespace std { using ::size_t; }\n"),
    **dict.fromkeys(("assert.h", "cassert", "stddef.h", "stdio.h", "cstdio", "stdlib.h"), ""),
}

_SPACE = r"(?:[ \t]|/\*.*?\*/)*"
_NAMED = re.compile(
    rf"(?:#{_SPACE}include(?:_next)?|__has_include(?:_next)?\s*\(){_SPACE}[<\"]([^>\"\n]+)[>\"]"
)
_COMPUTED = re.compile(rf"(?m)^{_SPACE}#{_SPACE}include\b{_SPACE}[A-Za-z_]")


def _directives(text: str) -> tuple[list[str], bool]:
    """The headers that a text names, and whether it includes one through a macro."""
    text = re.sub(r"\\\r?\n", "", text)
    return _NAMED.findall(text) + HEADER_NAME_MACRO.findall(text), bool(_COMPUTED.search(text))


@functools.lru_cache(maxsize=8192)
def _directives_in(path: str, version: Signature | None) -> tuple[list[str], bool]:
    return _directives(read_text(path))


def _files_under(folders: Sequence[str]) -> Iterator[str]:
    """Skips hidden files such as `.env`, since a cluster is sent all that a compile reads."""
    for folder, inner, names in (each for top in folders for each in os.walk(top)):
        inner[:] = (name for name in inner if not name.startswith("."))
        visible = (name for name in names if not name.startswith(".") and not name.endswith(".pyc"))
        yield from (os.path.join(folder, name) for name in visible)


class _IncludeScanner:
    def __init__(self, folders: Sequence[str], toolkit: Sequence[str]) -> None:
        self._order, self._toolkit = (*folders, *toolkit), tuple(toolkit)
        self.read: set[str] = set()
        self.probed: set[str] = set()
        self.is_computed = False
        self._pending: list[tuple[str, str]] = []  # a name, and the folder of the file that has it
        self._seen: set[tuple[str, str]] = set()

    def enqueue(self, names: Iterable[str], beside: str) -> None:
        wanted = {(name, beside) for name in names} - self._seen
        self._seen |= wanted
        self._pending += wanted

    def open(self, path: str) -> None:
        # Headers that include each other through `..` would otherwise have ever longer paths.
        short = os.path.normpath(path)
        path = short if os.path.exists(short) and os.path.samefile(path, short) else path
        if path not in self.read:
            self.read.add(path)
            names, is_computed = _directives_in(path, signature(path))
            self.is_computed |= is_computed and not path.startswith(self._toolkit)
            self.enqueue(names, os.path.dirname(path))

    def finish(self) -> None:
        while self._pending:
            name, beside = self._pending.pop()
            self.enqueue(_directives(HOST_HEADERS.get(name, ""))[0], self._order[0])
            # The including file's folder applies only to quoted names, so the search continues.
            for number, folder in enumerate((beside, *self._order)):
                if os.path.isfile(path := os.path.join(folder, name)):
                    self.open(path)
                    if number:
                        break
                elif not path.startswith(self._toolkit):
                    self.probed.add(path)
            else:  # a package that is installed later may add it
                missed = (os.path.join(folder, name) for folder in self._toolkit)
                self.probed.update(missed if name not in HOST_HEADERS else ())


def scan(
    text: str, forced: Sequence[str], folders: Sequence[str], toolkit: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The files that a compile may read, and the paths where others would be found first.

    It follows every include, whatever #if surrounds it. If a macro names a header, every file in
    the project's folders counts as read.
    """
    found = _IncludeScanner(folders, toolkit)
    names, found.is_computed = _directives(text)
    found.enqueue(forced, ".")
    found.enqueue(names, folders[0])
    found.finish()
    for path in _files_under(folders) if found.is_computed else ():
        found.open(path)
    found.finish()
    return sorted(map(in_project, found.read)), sorted(map(in_project, found.probed))
