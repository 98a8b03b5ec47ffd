"""Finds the lines of a C source and its headers that a variant really compiles."""

import collections
import os
import re
import subprocess
from collections.abc import Sequence

_LINE_MARKER = re.compile(r'# (\d+) "([^"]*)"')
_STATIC_FUNCTION = re.compile(r"static\b[^=]*?\b(?!__attribute__|always_inline)(\w+)\(\w")

Place = tuple[str, int]


def _preprocessed(command: Sequence[str], root: str) -> dict[Place, str]:
    """The project's lines that no #if leaves out."""
    arguments = [*(word for word in command if word != "-c"), "-E", "-dD"]
    output = subprocess.run(arguments, cwd=root, check=True, capture_output=True, text=True).stdout
    lines: dict[Place, str] = collections.defaultdict(str)
    path, number = "", 0
    for line in output.split("\n"):
        if marker := _LINE_MARKER.match(line):
            path, number = os.path.normpath(marker[2]), int(marker[1])
            continue
        if line.strip() and not path.startswith(("/", "<")):
            lines[path, number] += line
        number += 1
    return dict(lines)


def _static_functions(lines: dict[Place, str]) -> dict[str, list[Place]]:
    functions: dict[str, list[Place]] = collections.defaultdict(list)
    name = None
    for place, line in lines.items():
        if line[0] not in " }#":
            name = found[1] if (found := _STATIC_FUNCTION.match(line)) else None
        if name and line[0] != "#":
            functions[name].append(place)
    return functions


def compiled_lines(command: Sequence[str], root: str) -> set[Place]:
    """Leaves out static functions that nothing uses, whose mutants would only cost a compile."""
    lines = _preprocessed(command, root)
    while True:
        uses = collections.Counter(re.findall(r"\w+", "\n".join(lines.values())))
        unused = [places for name, places in _static_functions(lines).items() if uses[name] == 1]
        if not unused:
            return set(lines)
        for places in unused:
            for place in places:
                del lines[place]
