"""Reads the MessagePack in which a code object describes its kernels."""

import io
import struct
from typing import Any

_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_NUMBERS = dict(zip(range(0xCA, 0xD4), "fdBHIQbhiq", strict=True))
# The kind, and the format of the length that follows.
_SIZED: dict[int, tuple[type, str]] = {
    0xD9: (str, "B"), 0xDA: (str, "H"), 0xDB: (str, "I"),
    0xDC: (list, "H"), 0xDD: (list, "I"), 0xDE: (dict, "H"), 0xDF: (dict, "I"),
}  # fmt: skip


def _number(stream: io.BytesIO, code: str) -> Any:
    return struct.unpack(f">{code}", stream.read(struct.calcsize(f">{code}")))[0]


def _value(stream: io.BytesIO) -> Any:
    tag = _number(stream, "B")
    if tag < 0x80 or tag >= 0xE0:
        return tag if tag < 0x80 else tag - 0x100
    if tag in _CONSTANTS:
        return _CONSTANTS[tag]
    if tag in _NUMBERS:
        return _number(stream, _NUMBERS[tag])
    kind: type
    if tag < 0xC0:
        kind, length = (dict, list, str, str)[tag >> 4 & 3], tag & (15 if tag < 0xA0 else 31)
    else:
        kind, length = _SIZED[tag][0], _number(stream, _SIZED[tag][1])
    if kind is str:
        return stream.read(length).decode(errors="replace")
    if kind is list:
        return [_value(stream) for _ in range(length)]
    return {_value(stream): _value(stream) for _ in range(length)}


def unpack(content: bytes) -> Any:
    return _value(io.BytesIO(content))
