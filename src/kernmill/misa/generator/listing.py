"""Finishes a kernel: allocates its registers, inserts its waits, and counts its resources."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

from .code import ACCUMULATOR, SCALAR, VECTOR, AsmArgument, AsmInstruction, Code, Register
from .main_loop import AFTER_THE_LOOP, LOOP
from .tiling import LDS_BYTES, Tiling
from .tunables import UnfitError
from .waits import with_waits

_LIMITS = {VECTOR: (256, "VGPRs"), ACCUMULATOR: (256, "AGPRs"), SCALAR: (102, "SGPRs")}


class KernelListing(NamedTuple):
    symbol: str
    arguments: Sequence[AsmArgument]
    grid: Sequence[str]
    threads: int
    lds: int
    vgprs: int
    agprs: int
    sgprs: int
    compressed_code: bytes  # a build keeps the listings of thousands of variants
    instructions_per_mfma: float | None  # in its main loop, per MFMA, FMA or dot, those included

    @property
    def code(self) -> str:
        """The .set lines for its registers, and then its instructions."""
        return zlib.decompress(self.compressed_code).decode()


def _mark_lifetimes(code: Code, instructions: Sequence[AsmInstruction]) -> None:
    """Sets each register's live range. One that is live into the loop stays live to its end."""
    labels = {f"{code.local_label(name)}:": 0 for name in (LOOP, AFTER_THE_LOOP)}
    for place, (text, _, _, _, registers) in enumerate(instructions):
        if not registers and text in labels:
            labels[text] = place
        for register in registers:
            if register.last < 0:
                register.first = place
            register.last = place
    start, end = labels.values()
    for register in code.registers.values():
        if (register.first < start or register.number >= 0) and start <= register.last:
            register.last = max(register.last, end)


def _alignment(register: Register) -> int:
    return min(register.size, 4 if register.kind == SCALAR else 2)


def _allocate(registers: Sequence[Register]) -> int:
    """Numbers the registers of one kind by their live ranges, and returns how many it used.

    Those that are filled before the kernel starts have their numbers already. Nothing is spilled.
    """
    live = [each for each in registers if each.number >= 0]
    taken = sum((1 << each.size) - 1 << each.number for each in live)
    highest = taken.bit_length()
    unnumbered = (each for each in registers if each.number < 0 and each.last >= 0)
    for register in sorted(unnumbered, key=lambda each: each.first):
        for ended in [each for each in live if each.last < register.first]:
            live.remove(ended)
            taken &= ~((1 << ended.size) - 1 << ended.number)
        span, number, step = (1 << register.size) - 1, 0, _alignment(register)
        while taken >> number & span:
            number += step
        register.number, taken = number, taken | span << number
        highest = max(highest, number + register.size)
        live.append(register)
    return highest


def _per_product(code: Code, lines: list[str], product: str) -> float | None:
    start, end = (f"{code.local_label(name)}:" for name in (LOOP, AFTER_THE_LOOP))
    if start not in lines:
        return None
    loop = [line for line in lines[lines.index(start) : lines.index(end)] if line[0] == " "]
    return round(len(loop) / sum(product in line for line in loop), 2)


def _check_register_file(tiling: Tiling, threads: int, vgprs: int, agprs: int) -> None:
    """A workgroup's waves share four SIMDs. gfx908 has a file of 256 for each kind of register."""
    each = 2 * max(vgprs, agprs) if tiling.target == "gfx908" else vgprs + -vgprs % 4 + agprs
    gpu = tiling.gpu
    if (room := 4 * gpu.lanes * (gpu.registers // (each + -each % gpu.granule))) < threads:
        raise UnfitError(
            f"needs {threads:,} threads of {vgprs} VGPRs and {agprs} AGPRs each, "
            f"and a compute unit has room for {room}"
        )


def finish(
    code: Code, tiling: Tiling, symbol: str, grid: Sequence[str], threads: int, lds: int = 0
) -> KernelListing:
    """Raises UnfitError."""
    code("s_endpgm")
    instructions, counts = code.instructions(), []
    _mark_lifetimes(code, instructions)
    registers = list(code.registers.values())
    for kind, (most, name) in _LIMITS.items():
        counts.append(_allocate([each for each in registers if each.kind == kind]))
        if counts[-1] > most:
            raise UnfitError(f"needs {counts[-1]} {name}, and a wave has {most}")
    vgprs, agprs, sgprs = counts
    _check_register_file(tiling, threads, vgprs, agprs)
    if lds > LDS_BYTES:
        raise UnfitError(f"needs {lds:,} bytes of LDS, and a workgroup has {LDS_BYTES:,}")
    numbered = sorted((each.kind, each.number, each.name) for each in registers if each.last >= 0)
    names = [f".set {name}, {number}" for _, number, name in numbered]
    scalars = sum(each.mask for each in (code.vcc, *registers) if each.kind == SCALAR)
    lines = with_waits(instructions, tiling, scalars)
    compressed = zlib.compress("\n".join([*names, "", *lines]).encode(), 1)
    figures = (
        lds,
        vgprs,
        agprs,
        sgprs,
        compressed,
        _per_product(code, lines, tiling.instruction.name),
    )
    return KernelListing(symbol, code.arguments, grid, threads, *figures)
