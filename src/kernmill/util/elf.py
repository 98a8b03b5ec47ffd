"""Opens ELF files with pyelftools, which is imported only when one is opened."""

import io
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from elftools.elf.elffile import ELFFile


def open_elf(content: bytes) -> "ELFFile":
    """Raises ValueError unless the content starts with a little-endian 64-bit ELF header.

    The rest is parsed on demand, and pyelftools may then raise any exception for a damaged file.
    """
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        elf = ELFFile(io.BytesIO(content))
    except ELFError as error:
        raise ValueError(f"it is not an ELF file, or is truncated ({error})") from None
    if elf.elfclass != 64 or not elf.little_endian:
        raise ValueError("it is not a little-endian 64-bit ELF file")
    return elf


def section_bytes(content: bytes, name: str) -> bytes:
    """The contents of the named section, or no bytes if the file has no such section."""
    section = open_elf(content).get_section_by_name(name)
    return b"" if section is None else section.data()
