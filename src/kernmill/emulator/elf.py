"""Reads little-endian 64-bit ELF."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

_SYMBOLS, _RELOCATIONS, _NOTES, _DYNAMIC_SYMBOLS = 2, 4, 7, 11
# What reading a damaged file can raise.
DAMAGE = (ValueError, LookupError, TypeError, ArithmeticError, struct.error)
_LOADED, _WRITABLE = 1, 2


class ElfSection(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int


class Segment(NamedTuple):
    address: int
    size: int
    content: bytes  # zeros follow it
    is_writable: bool


class Symbol(NamedTuple):
    name: str
    section: int
    value: int
    size: int


class Relocation(NamedTuple):
    offset: int
    type: int
    symbol: Symbol
    addend: int


class Elf:
    def __init__(self, content: bytes) -> None:
        if content[:6] != b"\x7fELF\x02\x01":
            raise ValueError("it is no 64-bit ELF file")
        self._content = content
        self.abi_version = content[8]
        self.type, self.machine = struct.unpack_from("<HH", content, 16)
        header = struct.unpack_from("<QQIHHHHHH", content, 32)
        programs, sections, self.flags, _, step, count, stride, total, self._names = header
        self._segments = [
            struct.unpack_from("<IIQQQQQ", content, programs + step * n) for n in range(count)
        ]
        self.sections = [
            ElfSection(*struct.unpack_from("<IIQQQQII", content, sections + stride * n))
            for n in range(total)
        ]

    def bytes_of(self, section: ElfSection) -> bytes:
        return self._content[section.offset : section.offset + section.size]

    def string(self, table: int, offset: int) -> str:
        start = self.sections[table].offset + offset
        return self._content[start : self._content.index(0, start)].decode(errors="replace")

    def find(self, name: str) -> int | None:
        """The number of a section."""
        names = [self.string(self._names, section.name) for section in self.sections]
        return names.index(name) if name in names else None

    def _symbols_in(self, table: ElfSection) -> list[Symbol]:
        entries = struct.iter_unpack("<IxxHQQ", self.bytes_of(table))
        return [Symbol(self.string(table.link, name), *rest) for name, *rest in entries]

    def symbols(self) -> dict[str, Symbol]:
        tables = (each for each in self.sections if each.type in (_SYMBOLS, _DYNAMIC_SYMBOLS))
        return {each.name: each for table in tables for each in self._symbols_in(table)}

    def relocations(self, section: int) -> Iterator[Relocation]:
        """Those of a section. Section 0 has those that a loader applies."""
        for table in self.sections:
            if table.type == _RELOCATIONS and table.info == section:
                symbols = self._symbols_in(self.sections[table.link])
                for offset, kind, symbol, addend in struct.iter_unpack(
                    "<QIIq", self.bytes_of(table)
                ):
                    yield Relocation(offset, kind, symbols[symbol], addend)

    def notes(self) -> Iterator[tuple[bytes, int, bytes]]:
        """The owner, the type and the content of each."""
        for notes in (self.bytes_of(each) for each in self.sections if each.type == _NOTES):
            while notes:
                name_size, size, kind = struct.unpack_from("<III", notes)
                start = 12 + name_size + -name_size % 4
                yield notes[12 : 12 + name_size].rstrip(b"\0"), kind, notes[start : start + size]
                notes = notes[start + size + -size % 4 :]

    def segments(self) -> Iterator[Segment]:
        for kind, flags, offset, address, _, stored, size in self._segments:
            if kind == _LOADED:
                content = self._content[offset : offset + stored]
                yield Segment(address, size, content, bool(flags & _WRITABLE))
