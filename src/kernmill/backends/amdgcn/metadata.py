"""Writes the assembly that surrounds a kernel's code: its label, descriptor and metadata."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from kernmill_runtime.dtypes import DTYPES

from ...emulator.architectures import accumulation_of, is_gfx10
from ..launch import MAX_THREADS

# VCC, XNACK_MASK and FLAT_SCRATCH, which the metadata counts. On GFX10 only VCC is an SGPR.
_SPECIAL_SGPRS, _SPECIAL_SGPRS_ON_GFX10 = 6, 2
_KEEPS_SUBNORMALS = 3


class Slot(NamedTuple):
    """A kernel argument, and its offset in the kernarg segment."""

    name: str
    type: str  # "pointer", or a dtype's name
    offset: int
    size: int


def lay_out(arguments: Iterable[tuple[str, str]]) -> list[Slot]:
    """Lays out arguments, given as names and types. Each is aligned to its size."""
    slots, end = [], 0
    for name, type_name in arguments:
        size = 8 if type_name == "pointer" else DTYPES[type_name].size
        slots.append(Slot(name, type_name, end + -end % size, size))
        end = slots[-1].offset + size
    return slots


def label(symbol: str) -> list[str]:
    return [".text", f".globl {symbol}", ".p2align 8", f".type {symbol}, @function", f"{symbol}:"]


class Description(NamedTuple):
    symbol: str
    target: str
    slots: Sequence[Slot]
    block: Sequence[int] | None  # None if it depends on the call
    vgprs: int
    sgprs: int
    agprs: int
    lds: int
    others: Mapping[str, int]  # further .amdhsa_ directives, which replace the usual ones

    @property
    def _directives(self) -> dict[str, int]:
        directives = {
            "user_sgpr_kernarg_segment_ptr": 1,
            "kernarg_size": self._bytes,
            **{f"system_sgpr_workgroup_id_{axis}": 1 for axis in "xyz"},
            "system_vgpr_workitem_id": 0,
            "group_segment_fixed_size": self.lds,
            "float_denorm_mode_32": _KEEPS_SUBNORMALS,
            "next_free_sgpr": self.sgprs,
            "next_free_vgpr": max(self.vgprs, self.agprs),
        }
        if accumulation_of(self.target) == "unified":
            first = directives["accum_offset"] = max(self.vgprs + -self.vgprs % 4, 4)
            directives["next_free_vgpr"] = first + self.agprs if self.agprs else self.vgprs
        if is_gfx10(self.target):
            directives["wavefront_size32"] = 1
        return directives | dict(self.others)

    @property
    def _bytes(self) -> int:
        return max((slot.offset + slot.size for slot in self.slots), default=0)

    def descriptor(self) -> list[str]:
        directives = (f"    .amdhsa_{name} {value}" for name, value in self._directives.items())
        head = ".rodata", ".p2align 6", f".amdhsa_kernel {self.symbol}"
        return [*head, *directives, ".end_amdhsa_kernel"]

    def entry(self) -> Iterator[str]:
        """The kernel's entry in the metadata's list."""
        directives = self._directives
        special = _SPECIAL_SGPRS_ON_GFX10 if is_gfx10(self.target) else _SPECIAL_SGPRS
        properties = {
            "symbol": f"{self.symbol}.kd",
            "kernarg_segment_size": self._bytes,
            "kernarg_segment_align": 8,
            "group_segment_fixed_size": directives["group_segment_fixed_size"],
            "private_segment_fixed_size": directives.get("private_segment_fixed_size", 0),
            "wavefront_size": 32 if directives.get("wavefront_size32") else 64,
            "max_flat_workgroup_size": min(math.prod(self.block or [MAX_THREADS]), MAX_THREADS),
            "sgpr_count": directives["next_free_sgpr"] + special,
            "vgpr_count": directives["next_free_vgpr"],
            "agpr_count": self.agprs,
        }
        yield f"- .name: !str {self.symbol}"
        yield from (f"  .{key}: {value}" for key, value in properties.items())
        yield "  .args:"
        for name, type_name, offset, size in self.slots:
            kind = "global_buffer, .address_space: global" if type_name == "pointer" else "by_value"
            # Untagged, a name such as n or y would be read as a truth value.
            fields = f".name: !str {name}, .offset: {offset}, .size: {size}, .value_kind: {kind}"
            yield f"  - {{{fields}}}"


def metadata(descriptions: Sequence[Description]) -> list[str]:
    """The metadata block for kernels of one target."""
    target = f"amdhsa.target: amdgcn-amd-amdhsa--{descriptions[0].target}"
    head = ".amdgpu_metadata", "amdhsa.version: [1, 2]", target, "amdhsa.kernels:"
    kernels = (line for each in descriptions for line in each.entry())
    return [*head, *kernels, ".end_amdgpu_metadata"]
