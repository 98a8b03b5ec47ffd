"""Escapes control characters, so that a project's text cannot send commands to the terminal."""

import re

from .text import readable

# Control characters but for tab and newline, and those that reorder a line.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], readable(text))
