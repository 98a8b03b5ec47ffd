"""Copies a source and all that it includes to a scratch folder.

The assembler does not report what it reads, but in that folder it can read only tracked files.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ...errors import BuildError
from ...execute.action import SOURCE
from ...model.project import KERNELS
from ...util.text import decode_file, encode
from . import legacy

_SOURCE_COPY = "source.s"
_COMMENT_OR_STRING = re.compile(
    r'"(?:\\.|[^"\\\n])*"|(?:;|//|^[ \t]*#)[^\n]*|/\*.*?\*/', re.DOTALL | re.MULTILINE
)
_INCLUDE = re.compile(r'(?i)(?<![\w.])\.(include|incbin)\b[ \t]*("(?:\\.|[^"\\\n])*")?')
_PREPROCESSOR = re.compile(r"(?m)^[ \t]*#(include[ \t]*[<\"]|define[ \t]|ifn?def[ \t]|if[ \t(])")


def _without_comments(text: str) -> str:
    """Blanks out comments, which keeps all positions. C preprocessor directives are kept."""

    def blanked(found: re.Match[str]) -> str:
        is_kept = found[0][0] == '"' or _PREPROCESSOR.match(found[0])
        return found[0] if is_kept else re.sub(r"[^\n]", " ", found[0])

    return _COMMENT_OR_STRING.sub(blanked, text)


def _line_mark(name: str, line: int) -> str:
    """A line marker, so that the assembler's errors and line table name the original file."""
    return '# {} "{}"\n'.format(line, re.sub(r'["\\\n]', "_", name))


class SourceCopier:
    def __init__(self, scratch: str, folders: Sequence[str]) -> None:
        self._scratch, self._folders = scratch, folders
        self._names: dict[tuple[str, bool], str] = {}
        self.read: list[str] = []
        self.probed: list[str] = []
        self.texts: list[str] = []  # without their comments

    def _include(self, name: str, beside: str, is_text: bool) -> str:
        """Returns the copy's name. A missing file is left to the assembler, as .if may skip it."""
        for folder in dict.fromkeys([beside, *self._folders, KERNELS]):
            if os.path.isfile(path := os.path.normpath(os.path.join(folder, name))):
                break
            self.probed.append(path)
        else:
            return f"<not found> {name}"
        if (path, is_text) not in self._names:
            copy = self._names[path, is_text] = f"included.{len(self._names)}"
            self.read.append(path)
            content = Path(path).read_bytes()
            if is_text:
                text = legacy.upgrade(decode_file(path, content))
                self._add(copy, text, path, os.path.dirname(path))
            else:
                self._write(copy, content)
        return self._names[path, is_text]

    def _write(self, name: str, content: bytes) -> None:
        Path(self._scratch, name).write_bytes(content)

    def add_source(self, text: str) -> str:
        """Returns the copy's name. A generated source has no folders, and includes nothing."""
        if self._folders:
            self._add(_SOURCE_COPY, text, SOURCE, self._folders[0])
        else:
            self.texts.append(text)
            self._write(_SOURCE_COPY, encode(_line_mark(SOURCE, 1) + text))
        return _SOURCE_COPY

    def _add(self, copy: str, text: str, shown: str, beside: str) -> None:
        # Text from a web page has no-break spaces, which the assembler does not accept.
        text = re.sub(r'("[^"\n]*")|\xa0', lambda found: found[1] or " ", text)
        code = _without_comments(text)
        self.texts.append(code)
        lines = [_line_mark(shown, 1)]
        pairs = zip(text.split("\n"), code.split("\n"), strict=True)
        for number, (line, bare) in enumerate(pairs, 1):
            if _PREPROCESSOR.match(bare):
                raise BuildError(
                    f"{shown}:{number}: no C preprocessor runs here; use .include, .set and .if, "
                    "or a template"
                )
            found = _INCLUDE.search(bare)
            if not found or bare.count('"', 0, found.start()) % 2:
                lines.append(f"{line}\n")
                continue
            if not found[2] or "\\" in found[2]:
                raise BuildError(f"{shown}:{number}: .{found[1]} needs a literal file name")
            name = self._include(found[2][1:-1], beside, found[1].lower() == "include")
            rest = bare[found.end(2) :].rstrip()
            lines += [f'{line[: found.start(2)]}"{name}"{rest}\n', _line_mark(shown, number + 1)]
        self._write(copy, encode("".join(lines) + "\n\n"))  # or its last line would have no number
