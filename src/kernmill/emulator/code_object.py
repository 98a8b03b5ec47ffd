"""An AMD code object: its kernels' descriptors and metadata, as LLVM's AMDGPUUsage has them."""

import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

from .elf import DAMAGE, Elf
from .errors import CodeObjectError
from .metadata import unpack

ARCHITECTURES = {0x30: "gfx908", 0x3F: "gfx90a", 0x4C: "gfx942"}
LANES = 64
LDS_BYTES = 1 << 16
_AMDGPU, _LINKED, _METADATA_NOTE = 224, 3, 32
_NUMBERS = (
    ".sgpr_count", ".vgpr_count", ".agpr_count", ".kernarg_segment_size",
    ".max_flat_workgroup_size",
)  # fmt: skip
_MOST = 1 << 20
SCRATCH_BYTES = (1 << 17) - 16  # for each lane
_OFF = 2  # of XNACK and of SRAM ECC, which may also be on, or either


def bits(word: int, low: int, count: int = 1) -> int:
    return word >> low & (1 << count) - 1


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


class Registers(NamedTuple):
    """How many of each kind a kernel has declared."""

    scalar: int
    vector: int
    accumulation: int
    first_accumulation: int  # where those start among the rows
    rows: int  # vector and accumulation registers, as they are allocated


class KernelCode(NamedTuple):
    name: str
    address: int
    descriptor: KernelDescriptor
    metadata: Mapping[str, Any]
    registers: Registers

    @property
    def arguments(self) -> list[Mapping[str, Any]]:
        """Those that a caller gives."""
        listed = self.metadata.get(".args", ())
        return [each for each in listed if not each[".value_kind"].startswith("hidden")]


def _check_types(metadata: Mapping[str, Any]) -> None:
    arguments = metadata.get(".args", ())
    names = [metadata[".name"], *(each[".value_kind"] for each in arguments)]
    numbers = [each[key] for each in arguments for key in (".offset", ".size")]
    numbers += [metadata[key] for key in _NUMBERS if key in metadata]
    numbers += metadata.get(".reqd_workgroup_size", ())
    is_sound = all(type(each) is int and 0 <= each <= _MOST for each in numbers)
    if not is_sound or not all(isinstance(each, str) for each in names):
        raise ValueError(f"the metadata of {metadata['.name']} is damaged")


class CodeObject:
    def __init__(self, content: bytes) -> None:
        try:
            self.elf = elf = Elf(content)
            if (elf.machine, elf.type) != (_AMDGPU, _LINKED):
                raise ValueError("it is not linked for an AMD GPU")
            self.architecture = ARCHITECTURES.get(bits(elf.flags, 0, 8), "")  # none for any other
            # With ECC, a load of half a register clears the other half.
            self.has_ecc = bits(elf.flags, 10, 2) != _OFF
            self.kernels = self._read_kernels()
        except DAMAGE as error:
            cause = error if type(error) is ValueError else "it is damaged"
            raise CodeObjectError(f"cannot read the code object: {cause}") from None

    def _read_kernels(self) -> dict[str, KernelCode]:
        symbols, kernels = self.elf.symbols(), {}
        notes = (c for *kind, c in self.elf.notes() if kind == [b"AMDGPU", _METADATA_NOTE])
        for metadata in (each for note in notes for each in unpack(note)["amdhsa.kernels"]):
            if (symbol := symbols.get(metadata[".symbol"])) is None:
                lack = f"its metadata names {metadata['.symbol']}, which it lacks"
                raise ValueError(f"{lack}; is the kernel .globl?")
            _check_types(metadata)
            section = self.elf.sections[symbol.section]
            at = self.elf.bytes_of(section), symbol.value - section.address
            descriptor = KernelDescriptor(*struct.unpack_from("<III4xq20xIIIHH", *at))
            registers = self._registers(descriptor, metadata)
            name, address = metadata[".name"], symbol.value + descriptor.entry
            kernels[name] = KernelCode(name, address, descriptor, metadata, registers)
        return kernels

    def _registers(self, descriptor: KernelDescriptor, metadata: Mapping[str, Any]) -> Registers:
        def declared(key: str, blocks: int, step: int) -> int:
            """The descriptor counts in steps. The metadata is exact, if it agrees with that."""
            most = (blocks + 1) * step
            return int(metadata[key]) if most - step < metadata.get(key, 0) <= most else most

        scalar_blocks = bits(descriptor.resources1, 6, 4)
        # VCC, XNACK_MASK and FLAT_SCRATCH come out of the same allocation.
        reserved = 6 if self.architecture == "gfx942" else 4 * (bits(self.elf.flags, 8, 2) != _OFF)
        scalar = min(declared(".sgpr_count", scalar_blocks, 8), 8 * scalar_blocks + 8 - reserved)
        blocks = bits(descriptor.resources1, 0, 6)
        if self.architecture == "gfx908":  # two files of one size
            count, rows = declared(".vgpr_count", blocks, 4), 4 * blocks + 4
            return Registers(
                scalar, count, min(metadata.get(".agpr_count", rows), rows), rows, 2 * rows
            )
        count, rows = declared(".vgpr_count", blocks, 8), 8 * blocks + 8
        first = 4 * bits(descriptor.resources3, 0, 6) + 4
        if accumulation := metadata.get(".agpr_count", 0):
            return Registers(
                scalar, min(count, first), min(accumulation, rows - first), first, rows
            )
        return Registers(scalar, count, max(rows - first, 0), first, rows)

    def kernel(self, name: str) -> KernelCode:
        if name not in self.kernels:
            known = ", ".join(self.kernels) or "none, or no metadata"
            raise CodeObjectError(f"the code object has no kernel {name}; it has {known}")
        return self.kernels[name]
