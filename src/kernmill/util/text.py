"""Reads text however an editor saved it."""

import codecs
import io
import re

_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Half of a UTF-16 pair, which Python's strings may hold. The others stand for undecodable bytes.
_LONE_SURROGATE = "[\ud800-\udc7f\udd00-\udfff]"
_NO_CODE = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|//[^\n]*|/\*[\s\S]*?\*/""")


def decode(content: bytes) -> str:
    """Bytes that are not UTF-8, as in an old file's comments, survive `encode` unchanged."""
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), "utf-8")
    if encoding == "utf-8" and content[:2].count(0) == 1 and content[2:4].count(0) == 1:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    text = content.decode(encoding, "surrogateescape" if "8" in encoding else "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def encode(text: str) -> bytes:
    """Takes any string. A lone surrogate, which UTF-8 has no bytes for, becomes its escape."""
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return encode(re.sub(_LONE_SURROGATE, lambda found: ascii(found[0])[1:-1], text))


def readable(text: str) -> str:
    """`text` with its undecodable bytes replaced, for a terminal or a parser."""
    return encode(text).decode("utf-8", "replace")


def escape_unencodable(stream: object) -> None:
    """Makes a stream print an escape for a character that its encoding lacks, and not raise."""
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")


def c_code(text: str) -> str:
    """C or C++ without its comments, strings and directives."""
    return re.sub(r"(?m)^\s*#.*", "", _NO_CODE.sub(" ", text))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
