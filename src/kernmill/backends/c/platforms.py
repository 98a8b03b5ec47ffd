"""What differs between the systems that a shared library is built for."""

import struct
from collections.abc import Callable
from typing import NamedTuple

from kernmill_runtime.features import X86_LEVELS

from ...model.targets import MACOS, Target
from ...util.elf import open_elf

_MACH_O_SEGMENT = 0x19
_OLDEST_MACOS = "11.0"  # the first for Apple's own CPUs


def _is_complete_elf(library: bytes) -> bool:
    """The section table comes last in the file, so the header shows whether it was truncated."""
    try:
        elf = open_elf(library)
    except ValueError:
        return False
    return bool(elf["e_shoff"] + elf["e_shentsize"] * elf["e_shnum"] <= len(library))


def _is_complete_mach_o(library: bytes) -> bool:
    """The segments cover the whole file, so their ends show whether it was truncated."""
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


class LibraryFormat(NamedTuple):
    library: str  # the binary's file name
    link_flags: tuple[str, ...]  # make a shared library in which no symbol is left undefined
    is_complete: Callable[[bytes], bool]
    exports: str  # the text of a linker file that exports only the entries
    export_flags: tuple[str, ...]  # {} stands for that file
    around_libraries: tuple[tuple[str, ...], tuple[str, ...]]  # allow libraries in any order
    removes_unreached: str  # the linker's flag that drops what the exports do not lead to


_ELF = LibraryFormat(
    "kernel.so",
    ("-shared", "-lm", "-Wl,-z,defs"),
    _is_complete_elf,
    "{ global: kernmill_entry*; local: *; };\n",
    # Assembly without a stack note would get an executable stack, which glibc refuses.
    ("-Xlinker", "--version-script={}", "-Wl,-z,noexecstack"),
    (("-Wl,--start-group",), ("-Wl,--end-group",)),
    "-Wl,--gc-sections",
)
# Without an install name, a library would hold the path that it was written to.
_MACH_O = LibraryFormat(
    "kernel.dylib",
    ("-shared", "-Wl,-install_name,@rpath/kernel.dylib"),
    _is_complete_mach_o,
    "_kernmill_entry*\n",
    ("-Xlinker", "-exported_symbols_list", "-Xlinker", "{}"),
    ((), ()),
    "-Wl,-dead_strip",
)


def library_format(system: str) -> LibraryFormat:
    return _MACH_O if system == MACOS else _ELF


def triple(target: Target, for_zig: bool = False) -> str:
    if target.system != MACOS:
        return f"{target.architecture}-linux-gnu"
    return f"{target.architecture}-{'macos.' if for_zig else 'apple-macos'}{_OLDEST_MACOS}"


def instruction_flags(target: Target, for_zig: bool) -> list[list[str]]:
    """Alternative flags for the target's instruction sets. Later ones suit older compilers."""
    features = [f"-m{feature}" for feature in target.features]
    if target.base not in X86_LEVELS:
        return [["-mcpu=baseline" if for_zig else "-march=armv8-a"]]
    if for_zig:
        return [[f"-march={target.base.replace('-', '_')}", *features]]
    levels = list(X86_LEVELS)[: list(X86_LEVELS).index(target.base) + 1]
    one_by_one = [f"-m{feature}" for level in levels for feature in X86_LEVELS[level]]
    return [[f"-march={target.base}", *features], ["-march=x86-64", *one_by_one, *features]]
