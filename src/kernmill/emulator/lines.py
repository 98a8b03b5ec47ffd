"""Finds an instruction's source line in a DWARF line table, of version 2 to 4."""

import contextlib
import io
import posixpath
import struct
from collections.abc import Iterator

from .elf import DAMAGE, Elf

_COPY, _ADVANCE_ADDRESS, _ADVANCE_LINE, _SET_FILE, _ADD_CONSTANT, _ADD_FIXED = 1, 2, 3, 4, 8, 9
_END_SEQUENCE, _SET_ADDRESS = 1, 2


class _Reader(io.BytesIO):
    def number(self, code: str) -> int:
        return int(struct.unpack(f"<{code}", self.read(struct.calcsize(f"<{code}")))[0])

    def leb(self, is_signed: bool = False) -> int:
        value, shift, byte = 0, 0, 0x80
        while byte & 0x80:
            byte = self.number("B")
            value, shift = value | (byte & 0x7F) << shift, shift + 7
        return value - (1 << shift) if is_signed and byte & 0x40 else value

    def string(self) -> str:
        return bytes(iter(lambda: self.number("B"), 0)).decode(errors="replace")

    def files(self) -> list[str]:
        folders, files = ["", *iter(self.string, "")], [""]
        for name in iter(self.string, ""):
            folder, _, _ = self.leb(), self.leb(), self.leb()
            files.append(posixpath.join(folders[folder], name))
        return files


def _rows(elf: Elf, table: int) -> Iterator[tuple[int | None, int, str | None]]:
    """Section (if the file is not linked yet), address, and place. None ends a sequence."""
    reader = _Reader(elf.bytes_of(elf.sections[table]))
    relocated = {each.offset: each for each in elf.relocations(table)}
    end, version, _ = reader.number("I") + 4, reader.number("H"), reader.number("I")
    if version > 4:
        return
    unit = reader.number("B")
    reader.read(1 + (version == 4))
    line_base, line_range, first_special = map(reader.number, "bBB")
    operand_counts, files = reader.read(first_special - 1), reader.files()
    section, address, file, line = None, 0, 1, 1
    while reader.tell() < end:
        opcode = reader.number("B")
        if opcode >= first_special:
            address += (opcode - first_special) // line_range * unit
            line += line_base + (opcode - first_special) % line_range
        elif opcode == 0:
            after = reader.leb() + reader.tell()
            if (extended := reader.number("B")) == _END_SEQUENCE:
                yield section, address, None
                file, line = 1, 1
            elif extended == _SET_ADDRESS and (found := relocated.get(reader.tell())):
                section, address = found.symbol.section, found.symbol.value + found.addend
            elif extended == _SET_ADDRESS:
                address = reader.number("Q")
            reader.seek(after)
        elif opcode == _ADD_FIXED:
            address += reader.number("H")
        else:
            values = [
                reader.leb(opcode == _ADVANCE_LINE) for _ in range(operand_counts[opcode - 1])
            ]
            address += values[0] * unit if opcode == _ADVANCE_ADDRESS else 0
            address += (255 - first_special) // line_range * unit if opcode == _ADD_CONSTANT else 0
            line += values[0] if opcode == _ADVANCE_LINE else 0
            file = values[0] if opcode == _SET_FILE else file
        if opcode >= first_special or opcode == _COPY:
            yield section, address, f"{files[file]}:{line}"


def find_line(elf: Elf, symbol: str, offset: int) -> str | None:
    """As "file:line", for the code so many bytes from a symbol."""
    with contextlib.suppress(*DAMAGE):
        if (table := elf.find(".debug_line")) is None:
            return None
        start, found = elf.symbols()[symbol], None
        for section, address, place in _rows(elf, table):
            if section in (None, start.section):
                if address > start.value + offset and found:
                    return found
                found = place if address <= start.value + offset else None
    return None
