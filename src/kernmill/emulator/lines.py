"""Finds an instruction's source line in the DWARF line table."""

import contextlib
import posixpath
from collections.abc import Iterator
from typing import Any

from ..util.elf import open_elf

_R_AMDGPU_ABS64 = 3


def _section_address(elf: Any, index: int) -> int:
    """The sections of an object file all start at 0, so each is given an address of its own."""
    return index << 32 if elf["e_type"] == "ET_REL" else 0


def _relocated(elf: Any, content: bytes) -> bytes:
    """Applies the relocations of the debug sections. pyelftools does not know those of AMD GPUs."""
    patched = bytearray(content)
    for table in elf.iter_sections("SHT_RELA"):
        target, symbols = elf.get_section(table["sh_info"]), elf.get_section(table["sh_link"])
        if not target.name.startswith(".debug_"):
            continue
        for relocation in table.iter_relocations():
            symbol = symbols.get_symbol(relocation["r_info_sym"])
            value, size = symbol["st_value"] + relocation["r_addend"], 4
            if relocation["r_info_type"] == _R_AMDGPU_ABS64:
                value, size = value + _section_address(elf, symbol["st_shndx"]), 8
            start = target["sh_offset"] + relocation["r_offset"]
            patched[start : start + size] = value.to_bytes(size, "little")
    return bytes(patched)


def line_rows(content: bytes) -> Iterator[tuple[int, str | None]]:
    """Each row's address and "file:line". A row with None ends a run of instructions."""
    dwarf = open_elf(content).get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
    for table in filter(None, map(dwarf.line_program_for_CU, dwarf.iter_CUs())):
        is_zero_based = table["version"] >= 5
        folders = [b"", *table["include_directory"][is_zero_based:]]  # first the working folder
        for row in filter(None, (entry.state for entry in table.get_entries())):
            file = table["file_entry"][row.file if is_zero_based else row.file - 1]
            path = posixpath.join(folders[file.dir_index], file.name).decode(errors="replace")
            yield row.address, None if row.end_sequence else f"{path}:{row.line}"


def find_line(content: bytes, symbol: str, offset: int) -> str | None:
    """The "file:line" of the code `offset` bytes after a symbol, in an object or a linked file."""
    with contextlib.suppress(Exception):  # the fault is then reported without its line
        elf: Any = open_elf(content)
        start = elf.get_section_by_name(".symtab").get_symbol_by_name(symbol)[0]
        wanted = _section_address(elf, start["st_shndx"]) + start["st_value"] + offset
        found = None
        for address, line in line_rows(_relocated(elf, content)):
            if address > wanted and found:
                return found
            found = line if address <= wanted else None
    return None
