"""The text of one kernel in a manifest, laid out so that a first call parses little of it.

Its first line has all but the variants, with a tab before each program. Each variant then has a
line, on which a tab separates what is needed to group it from what is needed only to run it. JSON
has no tab or newline in a string.
"""

import gc
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .programs import KEY as PROGRAMS

_SUMMARY = ("binary", "id", "implementation", "needs", "options", "order", "target", "types")
_VARIANTS = b', "variants": ['


def parse_json(content: bytes | memoryview) -> Any:
    """Pauses the garbage collector, which would scan the whole application and find nothing."""
    if was_enabled := gc.isenabled():  # else another thread may be about to enable it again
        gc.disable()
    try:
        return json.loads(bytes(content))
    finally:
        if was_enabled:
            gc.enable()


def format_text(entry: Mapping[str, Any]) -> bytes:
    """Equal entries give equal bytes."""
    encode = json.JSONEncoder(sort_keys=True).encode

    def row(variant: Mapping[str, Any]) -> str:
        summary = {key: variant[key] for key in _SUMMARY if key in variant}
        rest = {key: value for key, value in variant.items() if key not in summary}
        both = f"{encode(summary)[:-1]},\t{encode(rest)[1:]}"
        return both if summary and rest else str(encode(summary | rest))

    head = encode({key: entry[key] for key in entry.keys() - {"variants", PROGRAMS}})[:-1]
    if PROGRAMS in entry:
        pairs = sorted(entry[PROGRAMS].items())
        programs = ", ".join(f"{encode(types)}:\t{encode(text)}" for types, text in pairs)
        head += f', "{PROGRAMS}": {{{programs}}}'
    rows = ",\n".join(map(row, entry["variants"]))
    return b"%s%s\n%s\n]}" % (head.encode(), _VARIANTS, rows.encode())


class Span(NamedTuple):
    """A part of a file. It is not copied, since that costs a page fault for every few variants."""

    content: bytes
    start: int
    end: int

    @property
    def view(self) -> memoryview:
        return memoryview(self.content)[self.start : self.end]


class _Variant(Mapping[str, Any]):
    """A variant's entry, whose line is parsed when more than its summary is wanted."""

    def __init__(self, summary: dict[str, Any], line: memoryview) -> None:
        self._known = summary
        self._line: memoryview | None = line

    def _whole(self) -> dict[str, Any]:
        if line := self._line:
            self._known, self._line = parse_json(line), None
        return self._known

    def __getitem__(self, key: str) -> Any:
        return self._known[key] if key in self._known else self._whole()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole())

    def __len__(self) -> int:
        return len(self._whole())


def _cut_out_programs(first_line: Span) -> tuple[bytes, list[memoryview]]:
    """The line with an empty string for each program, and the text of each."""
    text, start, end = first_line
    kept, programs = [], []
    while (tab := text.find(b"\t", start, end)) >= 0:
        inside = tab + len(b'\t"')
        kept.append(text[start:inside])
        start = text.index(b'"', inside, end)
        programs.append(Span(text, inside, start).view)
    return b"".join([*kept, text[start:end]]), programs


def parse_lazily(span: Span) -> Any:
    """The entry for which `format_text` gave this text.

    Its variants are read-only, and its programs are views of the text in place of strings.
    """
    text, view = span.content, memoryview(span.content)
    start, last = text.find(b"\n", span.start) + 1, span.end - len(b"\n]}")
    head, programs = _cut_out_programs(span._replace(end=start))
    summaries, lines = [], []
    while start < last:
        end = text.find(b"\n", start)
        if (tab := text.find(b"\t", start, end)) < 0:
            return parse_json(span.view)
        summaries.append(text[start : tab - 1])
        lines.append(view[start : end - (end < last)])  # without its comma
        start = end + 1
    if not lines:
        return parse_json(span.view)
    entry = parse_json(b"".join([head, b"},".join(summaries), b"}]}"]))
    entry["variants"] = list(map(_Variant, entry["variants"], lines))
    if programs:
        entry[PROGRAMS] = dict(zip(entry[PROGRAMS], programs, strict=True))
    return entry
