"""What a shared library asks of the system."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from ...emulator.elf import Elf

_DYNAMIC, _VERSIONS_NEEDED, _NEEDED = 6, 0x6FFFFFFE, 1


class Needs(NamedTuple):
    libraries: list[str]
    versions: list[str]  # such as GLIBC_2.34


def _version_names(table: bytes, count: int) -> Iterator[int]:
    start = 0
    for _ in range(count):
        entries, first, step = struct.unpack_from("<2xH4xII", table, start)
        place = start + first
        for _ in range(entries):
            name, onward = struct.unpack_from("<8xII", table, place)
            yield name
            place += onward
        start += step


def needs_of(content: bytes) -> Needs:
    elf, needs = Elf(content), Needs([], [])
    for section in elf.sections:
        table = elf.bytes_of(section)
        if section.type == _DYNAMIC:
            names = (value for tag, value in struct.iter_unpack("<qQ", table) if tag == _NEEDED)
            needs.libraries.extend(elf.string(section.link, name) for name in names)
        elif section.type == _VERSIONS_NEEDED:
            names = (name for name in _version_names(table, section.info))
            needs.versions.extend(elf.string(section.link, name) for name in names)
    return needs
