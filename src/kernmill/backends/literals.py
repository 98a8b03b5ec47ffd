"""Users' text as a literal of C, C++ or CUDA."""

import re

from ..util.text import encode

_PLAIN = re.compile(rb"[\w ./+,:<>()*-]")


def c_string(text: str) -> str:
    pieces = (bytes([byte]) for byte in encode(text))
    return '"' + "".join(p.decode() if _PLAIN.match(p) else f"\\{p[0]:03o}" for p in pieces) + '"'
