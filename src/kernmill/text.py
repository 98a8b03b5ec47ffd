"""Reads text however an editor saved it."""

import codecs
import re

_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NO_CODE = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|//[^\n]*|/\*[\s\S]*?\*/""")


def decode(content: bytes) -> str:
    """Bytes that are not UTF-8, as in an old file's comments, survive `encode` unchanged."""
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), "utf-8")
    if encoding == "utf-8" and content[:2].count(0) == 1 and content[2:4].count(0) == 1:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    text = content.decode(encoding, "surrogateescape" if "8" in encoding else "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def readable(text: str) -> str:
    """`text` with its undecodable bytes replaced, for a terminal or a parser."""
    return encode(text).decode("utf-8", "replace")


def c_code(text: str) -> str:
    """C or C++ without its comments, strings and directives."""
    return re.sub(r"(?m)^\s*#.*", "", _NO_CODE.sub(" ", text))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
