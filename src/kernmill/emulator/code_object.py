"""An AMD code object: its kernels' descriptors and metadata, as LLVM's AMDGPUUsage has them."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..util.elf import open_elf
from .architectures import ARCHITECTURES, accumulation_of, is_gfx10
from .errors import CodeObjectError

LANES = 64  # in a wave, unless a kernel for GFX10 asks for waves of 32
GFX10_SGPRS = 106  # every wave gets them all
LDS_BYTES = 1 << 16
_BY_MACHINE = {each.machine: name for name, each in ARCHITECTURES.items()}
_NT_AMDGPU_METADATA = 32
_PF_W, _SHF_EXECINSTR = 2, 4
_NUMBERS = (
    ".sgpr_count", ".vgpr_count", ".agpr_count", ".kernarg_segment_size",
    ".max_flat_workgroup_size",
)  # fmt: skip
_DESCRIPTOR = struct.Struct("<III4xq20xIIIHH")
_MAX_METADATA_NUMBER = 1 << 20
SCRATCH_BYTES = (1 << 17) - 16  # for each lane
_OFF = 2  # the e_flags value for XNACK or SRAM ECC being off, as opposed to on or any


def bits(word: int, low: int, count: int = 1) -> int:
    return word >> low & (1 << count) - 1


class Segment(NamedTuple):
    address: int
    size: int
    content: bytes  # zeros fill the rest of `size`
    is_writable: bool


class Relocation(NamedTuple):
    offset: int
    type: int
    symbol: str
    is_defined: bool
    value: int  # the symbol's address plus the addend


class KernelDescriptor(NamedTuple):
    lds_bytes: int
    scratch_bytes: int  # for each lane
    argument_bytes: int
    entry: int  # from the descriptor's own address
    resources3: int
    resources1: int
    resources2: int
    properties: int
    preload: int

    @property
    def lanes(self) -> int:
        return 32 if bits(self.properties, 10) else LANES


class Registers(NamedTuple):
    """How many of each kind a kernel has declared."""

    scalar: int
    vector: int
    accumulation: int
    first_accumulation: int  # the row of a0 in the unified register file
    rows: int  # vector and accumulation registers, as they are allocated


class KernelCode(NamedTuple):
    name: str
    address: int
    descriptor: KernelDescriptor
    metadata: Mapping[str, Any]
    registers: Registers

    @property
    def arguments(self) -> list[Mapping[str, Any]]:
        """The arguments that a caller passes, without the hidden ones."""
        listed = self.metadata.get(".args", ())
        return [each for each in listed if not each[".value_kind"].startswith("hidden")]


def _check_types(metadata: Mapping[str, Any]) -> None:
    arguments = metadata.get(".args", ())
    names = [metadata[".name"], *(each[".value_kind"] for each in arguments)]
    numbers = [each[key] for each in arguments for key in (".offset", ".size")]
    numbers += [metadata[key] for key in _NUMBERS if key in metadata]
    numbers += metadata.get(".reqd_workgroup_size", ())
    is_valid = all(type(each) is int and 0 <= each <= _MAX_METADATA_NUMBER for each in numbers)
    if not is_valid or not all(isinstance(each, str) for each in names):
        raise ValueError(f"the metadata of {metadata['.name']} is damaged")


def _segments(elf: Any, content: bytes) -> Iterator[Segment]:
    for each in elf.iter_segments("PT_LOAD"):
        stored = content[each["p_offset"] : each["p_offset"] + each["p_filesz"]]
        yield Segment(each["p_vaddr"], each["p_memsz"], stored, bool(each["p_flags"] & _PF_W))


def _relocations(sections: Sequence[Any]) -> Iterator[Relocation]:
    """Those that the loader applies."""
    for table in sections:
        if table["sh_type"] == "SHT_RELA" and table["sh_info"] == 0:
            for each in table.iter_relocations():
                symbol = sections[table["sh_link"]].get_symbol(each["r_info_sym"])
                offset, kind = each["r_offset"], each["r_info_type"]
                value = symbol["st_value"] + each["r_addend"]
                is_defined = symbol["st_shndx"] != "SHN_UNDEF"
                yield Relocation(offset, kind, symbol.name, is_defined, value)


def _kernel_metadata(sections: Sequence[Any]) -> Iterator[Mapping[str, Any]]:
    import msgpack

    for section in sections:
        for note in section.iter_notes() if section["sh_type"] == "SHT_NOTE" else ():
            if (note["n_name"], note["n_type"]) == ("AMDGPU", _NT_AMDGPU_METADATA):
                try:
                    metadata = msgpack.unpackb(note["n_descdata"], unicode_errors="replace")
                except ValueError:
                    raise ValueError("its metadata is not valid MessagePack") from None
                yield from metadata["amdhsa.kernels"]


class CodeObject:
    """Reads all that it needs at once, so that only its constructor can find the file damaged."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        try:
            elf = open_elf(content)
            if (elf["e_machine"], elf["e_type"]) != ("EM_AMDGPU", "ET_DYN"):
                raise ValueError("it is not linked for an AMD GPU")
            self._flags: int = elf["e_flags"]
            # This is empty for a GPU that the emulator does not know.
            self.architecture = _BY_MACHINE.get(bits(self._flags, 0, 8), "")
            # With ECC, a load of half a register clears the other half.
            self.has_ecc = bits(self._flags, 10, 2) != _OFF and not is_gfx10(self.architecture)
            sections = list(elf.iter_sections())
            self.segments = list(_segments(elf, content))
            self.relocations = list(_relocations(sections))
            self.code_ranges = [
                range(each["sh_addr"], each["sh_addr"] + each["sh_size"])
                for each in sections
                if each["sh_flags"] & _SHF_EXECINSTR
            ]
            self.kernels = {kernel.name: kernel for kernel in self._read_kernels(sections)}
        except Exception as error:  # pyelftools raises many types for a damaged file
            cause = error if type(error) is ValueError else "it is damaged"
            raise CodeObjectError(f"cannot read the code object: {cause}") from None

    def _read_kernels(self, sections: Sequence[Any]) -> Iterator[KernelCode]:
        tables = (each for each in sections if each["sh_type"] in ("SHT_SYMTAB", "SHT_DYNSYM"))
        symbols = {symbol.name: symbol for table in tables for symbol in table.iter_symbols()}
        for metadata in _kernel_metadata(sections):
            if (symbol := symbols.get(metadata[".symbol"])) is None:
                cause = f"its metadata names {metadata['.symbol']}, which it lacks"
                raise ValueError(f"{cause}; is the kernel .globl?")
            _check_types(metadata)
            section = sections[symbol["st_shndx"]]
            offset = section["sh_offset"] + symbol["st_value"] - section["sh_addr"]
            descriptor = KernelDescriptor(*_DESCRIPTOR.unpack_from(self.content, offset))
            registers = self._registers(descriptor, metadata)
            address = symbol["st_value"] + descriptor.entry
            yield KernelCode(metadata[".name"], address, descriptor, metadata, registers)

    def _registers(self, descriptor: KernelDescriptor, metadata: Mapping[str, Any]) -> Registers:
        def declared(key: str, blocks: int, step: int) -> int:
            """The descriptor's count is rounded up. The metadata's is exact, if they agree."""
            most = (blocks + 1) * step
            return int(metadata[key]) if most - step < metadata.get(key, 0) <= most else most

        scalar_blocks = bits(descriptor.resources1, 6, 4)
        # VCC, XNACK_MASK and FLAT_SCRATCH come out of the same allocation.
        may_use_xnack = bits(self._flags, 8, 2) != _OFF
        reserved = 6 if self.architecture == "gfx942" else 4 if may_use_xnack else 0
        scalar = min(declared(".sgpr_count", scalar_blocks, 8), 8 * scalar_blocks + 8 - reserved)
        blocks = bits(descriptor.resources1, 0, 6)
        if is_gfx10(self.architecture):
            scalar = GFX10_SGPRS
        if (kind := accumulation_of(self.architecture)) != "unified":
            step = 8 if descriptor.lanes == 32 else 4
            count, rows = declared(".vgpr_count", blocks, step), step * (blocks + 1)
            if kind == "none":
                return Registers(scalar, count, 0, rows, rows)
            accumulation = min(metadata.get(".agpr_count", rows), rows)  # two files of one size
            return Registers(scalar, count, accumulation, rows, 2 * rows)
        count, rows = declared(".vgpr_count", blocks, 8), 8 * blocks + 8
        first = 4 * bits(descriptor.resources3, 0, 6) + 4
        if accumulation := metadata.get(".agpr_count", 0):
            count, accumulation = min(count, first), min(accumulation, rows - first)
        else:
            accumulation = max(rows - first, 0)
        return Registers(scalar, count, accumulation, first, rows)

    def kernel(self, name: str) -> KernelCode:
        if name not in self.kernels:
            known = ", ".join(self.kernels) or "none, or no metadata"
            raise CodeObjectError(f"the code object has no kernel {name}; it has {known}")
        return self.kernels[name]
