"""Converts between bytes and text. Files are UTF-8, and nothing guesses at other encodings."""

import io
import re

from ..errors import BuildError

# Half of a UTF-16 pair, which Python's strings may hold. The others stand for undecodable bytes.
_LONE_SURROGATE = "[\ud800-\udc7f\udd00-\udfff]"
# Control characters but for tab and newline, and those that reorder a line.
_UNPRINTABLE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
_NO_CODE = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|//[^\n]*|/\*[\s\S]*?\*/""")


class EncodingError(BuildError):
    """A file that the user wrote is not in UTF-8."""

    def __init__(self, path: str, content: bytes, offset: int) -> None:
        line = content.count(b"\n", 0, offset) + 1
        cause = f"it has the byte {content[offset]:#04x} in this line"
        if b"\0" in content:
            cause = "it has zero bytes, as UTF-16 does"
        super().__init__(f"{path}:{line}: the file is not UTF-8 text ({cause}); save it as UTF-8")


def decode(content: bytes, errors: str = "surrogateescape") -> str:
    """UTF-8 without its byte order mark, and with every line ending as a newline.

    By default, other bytes survive `encode` unchanged. That suits a tool's output, and the headers
    that only a compiler has to understand. For a file that kernmill parses, use `decode_file`.
    """
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", errors).read()


def decode_file(path: str, content: bytes) -> str:
    """Like `decode`, but raises EncodingError for a file in another encoding."""
    if b"\0" in content:  # valid UTF-8, but never part of a text file
        raise EncodingError(path, content, content.index(0))
    try:
        return decode(content, "strict")
    except UnicodeDecodeError as error:
        raise EncodingError(path, error.object, error.start) from None


def encode(text: str) -> bytes:
    """Takes any string. A lone surrogate, which UTF-8 has no bytes for, becomes its escape."""
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return encode(re.sub(_LONE_SURROGATE, lambda found: ascii(found[0])[1:-1], text))


def readable(text: str) -> str:
    """`text` with its undecodable bytes replaced, for a terminal or a parser."""
    return encode(text).decode("utf-8", "replace")


def printable(text: str) -> str:
    """Escapes control characters, so that a project's text cannot send commands to the terminal."""
    if text.replace("\n", "").isprintable():  # saves a no-op build from compiling the pattern
        return text
    return re.sub(_UNPRINTABLE, lambda found: ascii(found[0])[1:-1], readable(text))


def escape_unencodable(stream: object) -> None:
    """Makes a stream print an escape for a character that its encoding lacks, and not raise."""
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")


def say(text: str) -> None:
    """Prints a line at once, so that a long command's progress also shows through a pipe."""
    print(text, flush=True)


def c_code(text: str) -> str:
    """C or C++ without its comments, strings and directives."""
    return re.sub(r"(?m)^\s*#.*", "", _NO_CODE.sub(" ", text))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
