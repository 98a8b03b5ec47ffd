"""What differs between the systems that a shared library is built for."""

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...targets import MACOS, Target

_MACH_O_SEGMENT = 0x19


def _is_whole_elf(library: bytes) -> bool:
    """It ends with its section table, so a cut one can be told from its header."""
    if not library.startswith(b"\x7fELF") or len(library) < 64:
        return False
    start, size, count = struct.unpack_from("<Q10xHH", library, 40)
    return bool(start + size * count <= len(library))


def _is_whole_mach_o(library: bytes) -> bool:
    """Its segments cover the whole file."""
    if not library.startswith(b"\xcf\xfa\xed\xfe"):
        return False
    position, ends = 32, []
    try:
        for _ in range(struct.unpack_from("<I", library, 16)[0]):
            command, size = struct.unpack_from("<II", library, position)
            if command == _MACH_O_SEGMENT:
                ends.append(sum(struct.unpack_from("<QQ", library, position + 40)))
            position += size
    except struct.error:
        return False
    return bool(ends) and max(ends) <= len(library)


class Platform(NamedTuple):
    library: str  # the binary's file name
    link_flags: tuple[str, ...]  # make a shared library in which no symbol is left undefined
    is_whole: Callable[[bytes], bool]


_ELF = Platform("kernel.so", ("-shared", "-lm", "-Wl,-z,defs"), _is_whole_elf)
# Without a name of its own, a library would hold the path that it was written to.
_MACH_O = Platform(
    "kernel.dylib", ("-shared", "-Wl,-install_name,@rpath/kernel.dylib"), _is_whole_mach_o
)


def platform_of(system: str) -> Platform:
    """`system` is a target's."""
    return _MACH_O if system == MACOS else _ELF


def needs(target: Target, used: Sequence[str]) -> list[str]:
    """Flags such as -march=native can have `used` more of the CPU than the target names."""
    return list(dict.fromkeys([*target.needs, *used]))
