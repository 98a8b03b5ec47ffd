"""The GPUs that the emulator runs, and what sets them apart."""

from typing import Literal, NamedTuple


class Architecture(NamedTuple):
    machine: int  # its number in a code object's e_flags
    generation: int  # of its encodings: 9 for Vega and CDNA, 10 for RDNA 2
    # Its accumulation registers: none, a file of their own, or a part of the VGPRs' file.
    accumulation: Literal["none", "separate", "unified"]
    wave_slots: int  # the most waves on one SIMD
    vector_rows: int  # a SIMD's VGPRs and AGPRs, counted in registers of 64 lanes


ARCHITECTURES = {
    "gfx906": Architecture(0x2F, 9, "none", 10, 256),
    "gfx908": Architecture(0x30, 9, "separate", 10, 512),
    "gfx90a": Architecture(0x3F, 9, "unified", 8, 512),
    "gfx942": Architecture(0x4C, 9, "unified", 8, 512),
    "gfx1030": Architecture(0x36, 10, "none", 16, 512),
}


def is_gfx10(name: str) -> bool:
    return name in ARCHITECTURES and ARCHITECTURES[name].generation == 10


def accumulation_of(name: str) -> str:
    """Later GPUs, which the emulator does not run, count as having a unified file."""
    return ARCHITECTURES[name].accumulation if name in ARCHITECTURES else "unified"
