"""The syntax of MISA's files: sections of `key = value`, where names may repeat."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...config.document import Document
from ...errors import BuildError
from ...util.text import decode_file

MAX_BYTES = 16 << 20
MAX_ITEMS = 1024  # of a list or a range
_MAX_DEPTH = 4
# What a word processor or a web page makes of quotes, spaces and minus signs.
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\xa0\u2212", "''\"\" -", "\ufeff\u200b\x1a")
_QUOTED = r"""'[^']*'|"[^"]*\""""
_BEFORE_A_COMMENT = re.compile(rf"(?:{_QUOTED}|[^#;])*")
_TOKEN = re.compile(rf"""{_QUOTED}|[^\s,=:'"\[\](){{}}]+|\S""")
_HEADING = re.compile(r"\[\s*([A-Za-z_][\w.\- ]*?)\s*\]")
_ENTRY = re.compile(r"([A-Za-z_][\w.-]*)\s*=\s*(.*)")
_INTEGER = re.compile(r"[-+]?\d{1,18}", re.ASCII)
_FLOAT = re.compile(r"[-+]?\d{0,18}\.\d{1,18}", re.ASCII)
_CLOSERS = {"[": "]", "(": ")", "{": "}"}
_SWITCHES = {"true": 1, "false": 0}


class ConfigEntry(NamedTuple):
    value: Any  # a number, a word, a tuple or a table; or the raw text, if it cannot be parsed
    place: str
    fault: str | None = None  # why it cannot be parsed; an error only if the value is used


class ConfigSection(NamedTuple):
    name: str
    place: str
    entries: dict[str, ConfigEntry]


def _scalar(token: str) -> Any:
    if token in ("", *"[](){},=:'\""):
        raise ValueError(f"has `{token}` in place of a value" if token else "ends too soon")
    text = token[1:-1].strip() if token[0] in "'\"" else token
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else _SWITCHES.get(text.lower(), text)


def _range(bounds: list[Any]) -> tuple[int, ...]:
    if not 0 < len(bounds) <= 3 or any(type(each) is not int for each in bounds) or 0 in bounds[2:]:
        raise ValueError("is no range such as (start, end, step); a list has square brackets")
    return tuple(range(*bounds)[: MAX_ITEMS + 1])


def _value(tokens: list[str], depth: int = 0) -> Any:
    """Takes its tokens from the end of the list."""
    opener = tokens.pop() if tokens else ""
    if opener not in _CLOSERS or depth > _MAX_DEPTH:
        return _scalar(opener)
    items, closer = list[Any](), _CLOSERS[opener]
    while tokens[-1:] != [closer]:
        if not tokens:
            raise ValueError(f"lacks its closing {closer}")
        item = _value(tokens, depth + 1)
        if opener == "{":
            if not tokens or tokens.pop() not in "=:" or not isinstance(item, str):
                raise ValueError('is no table such as { "key" = 1 }')
            item = item.lower(), _value(tokens, depth + 1)
        items.append(item)
        if tokens[-1:] == [","]:
            tokens.pop()
        elif tokens and tokens[-1] != closer:
            raise ValueError(f"lacks a comma before `{tokens[-1]}`")
    tokens.pop()
    values = _range(items) if opener == "(" else tuple(items)
    if len(values) > MAX_ITEMS:
        raise ValueError(f"may have at most {MAX_ITEMS:,} items")
    return dict(items) if opener == "{" else values


def _entry(text: str, place: str) -> ConfigEntry:
    if _INTEGER.fullmatch(text):
        return ConfigEntry(int(text), place)
    tokens = _TOKEN.findall(text.removesuffix(","))[::-1]
    try:
        value = _value(tokens)
        if tokens:
            raise ValueError(f"has `{tokens[-1]}` after its value")
    except ValueError as error:
        return ConfigEntry(text, place, str(error) if text else "has no value")
    return ConfigEntry(value, place)


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Without comments. A list or a table may go on over several lines."""
    start, pieces, depth = 0, list[str](), 0
    for number, whole in enumerate(text.split("\n"), 1):
        line = re.match(_BEFORE_A_COMMENT, whole)[0].strip()  # type: ignore[index]
        if not line:
            continue
        if pieces and (depth <= 0 or _ENTRY.match(line) or _HEADING.fullmatch(line)):
            yield start, " ".join(pieces)
            pieces, depth = [], 0
        start = start if pieces else number
        pieces.append(line)
        depth += sum(line.count(opener) - line.count(closer) for opener, closer in _CLOSERS.items())
    if pieces:
        yield start, " ".join(pieces)


def parse_sections(document: Document, content: bytes) -> list[ConfigSection]:
    """Errors are collected in the document."""
    if len(content) > MAX_BYTES:
        raise BuildError(f"{document.path}:1: a config may have at most {MAX_BYTES:,} bytes")
    sections: list[ConfigSection] = []
    for number, text in _statements(decode_file(document.path, content).translate(_TYPOGRAPHY)):
        place, problem = f"{document.path}:{number}", None
        if heading := _HEADING.fullmatch(text):
            sections.append(ConfigSection(heading[1].lower(), place, {}))
        elif not (entry := _ENTRY.fullmatch(text)):
            problem = f"{text[:60]!r} is neither a [section] nor `key = value`"
        elif not sections:
            problem = f"{entry[1]} comes before the first [section]"
        elif earlier := sections[-1].entries.get(key := entry[1].lower()):
            problem = f"duplicate key {key}; it is also at {earlier.place}"
        else:
            sections[-1].entries[key] = _entry(entry[2], place)
        if problem:
            document.report(BuildError(f"{place}: {problem}"))
    return sections
