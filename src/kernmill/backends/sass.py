"""Checks in NVIDIA machine code (SASS) that a kernel is safe for programmatic dependent launch.

Such a launch starts while the kernel before it still runs, so no thread may touch global memory
before it has executed `griddepcontrol.wait`. The source cannot show that, because the compiler
moves loads through `const __restrict__` pointers above the wait.

Only opcodes and branch targets are needed. Reading them here takes a millisecond, where nvdisasm
takes most of a second for each binary. The tests compare this module with nvdisasm.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ..util.elf import section_bytes

# The families whose encodings have been compared with nvdisasm: sm_9x, sm_10x and sm_12x.
_KNOWN_FAMILIES = (9, 10, 12)
_BYTES = 16  # of an instruction
_ALWAYS = 7  # the predicate PT

# An opcode has 12 bits. The low 9 name the operation, and the rest the form of its operands.
WAIT = 0x02E  # ACQBULK, which is what griddepcontrol.wait becomes
EXIT = 0x14D
RETURN = 0x150
BRANCH = 0x147
_RELATIVE_CALL = 0x944
_PLAIN_BRANCH = 0x947
_CACHE_CONTROL = 0x18F
# Two forms of CCTL are more than hints: a prefetch into L1 may leave a stale line there, and a
# discard destroys data.
_PREFETCH_INTO_L1, _DISCARD = 0, 11

# Every operation below this number works on registers, barriers or shared memory.
FIRST_MEMORY_OPERATION = 0x120
# The operations above it that touch no global memory and do not branch.
HARMLESS = {
    0x141: "BSYNC", 0x142: "BREAK", 0x145: "BSSY", 0x146: "YIELD", 0x148: "WARPSYNC",
    0x14E: "LEPC", 0x155: "BMOV", 0x156: "BMOV", 0x157: "BMOV", 0x15D: "NANOSLEEP",
    0x182: "LDC", 0x183: "LDL", 0x184: "LDS", 0x187: "STL", 0x188: "STS", 0x189: "SHFL",
    0x18C: "ATOMS", 0x18D: "ATOMS", 0x18F: "CCTL", 0x192: "MEMBAR", 0x1A1: "MATCH",
    0x1A7: "SYNCS", 0x1AB: "ERRBAR", 0x1AC: "LDCU", 0x1AF: "LDGDEPBAR", 0x1B1: "SYNCS",
    0x1B2: "SYNCS", 0x1B7: "UTMACMDFLUSH", 0x1B8: "UTMAPF", 0x1B9: "UTMACCTL", 0x1BC: "UBLKPF",
    0x1BD: "STAS", 0x1C3: "S2UR", 0x1C4: "REDUX", 0x1C5: "WARPGROUP", 0x1C6: "FENCE",
    0x1C7: "UCGABAR", 0x1C8: "USETMAXREG", 0x1C9: "USETSHMSZ", 0x1CE: "ULEPC",
    0x1E3: "UTCATOMSWS", 0x1F0: "HGMMA", 0x1F1: "IGMMA", 0x1F2: "BGMMA", 0x1F3: "QGMMA",
}  # fmt: skip


class SassInstruction(NamedTuple):
    address: int
    bits: int

    def _field(self, start: int, width: int) -> int:
        return self.bits >> start & (1 << width) - 1

    @property
    def operation(self) -> int:
        return self._field(0, 9)

    @property
    def target(self) -> int | None:
        """Where a branch or a relative call goes. Its offset is signed, and in units of 4 bytes."""
        if self.operation != BRANCH and self._field(0, 12) != _RELATIVE_CALL:
            return None
        offset = self._field(34, 48) << 8 | self._field(16, 8)
        return self.address + _BYTES + 4 * (offset - (offset >> 55 << 56))

    @property
    def is_unconditional(self) -> bool:
        """Control instructions have a second predicate, and a branch may also test divergence."""
        if self._field(12, 4) != _ALWAYS:
            return False
        if self.operation == BRANCH and (self._field(0, 12) != _PLAIN_BRANCH or self._field(32, 2)):
            return False
        return self.operation not in (BRANCH, EXIT, RETURN) or self._field(87, 4) == _ALWAYS

    @property
    def is_safe_before_the_wait(self) -> bool:
        operation = self.operation
        if operation == _CACHE_CONTROL and self._field(87, 4) in (_PREFETCH_INTO_L1, _DISCARD):
            return False
        is_control = operation in (EXIT, RETURN) or self.target is not None
        return is_control or operation < FIRST_MEMORY_OPERATION or operation in HARMLESS

    def successors(self) -> Iterator[int]:
        """The addresses that a thread can reach from here without having waited."""
        if self.target is not None:
            yield self.target
        if not (self.operation in (WAIT, EXIT, RETURN, BRANCH) and self.is_unconditional):
            yield self.address + _BYTES


def instructions(cubin: bytes, symbol: str) -> dict[int, SassInstruction]:
    """The instructions of one kernel and of the functions that it calls, by address."""
    code = section_bytes(cubin, f".text.{symbol}")
    return {
        address: SassInstruction(
            address, int.from_bytes(code[address : address + _BYTES], "little")
        )
        for address in range(0, len(code), _BYTES)
    }


def early_start_hazard(cubin: bytes, symbol: str, target: str) -> str | None:
    """Why the kernel must not start before the previous one has ended, or None if it may."""
    if int(target.removeprefix("sm_").rstrip("af")) // 10 not in _KNOWN_FAMILIES:
        return f"kernmill cannot check the machine code for {target}"
    code = instructions(cubin, symbol)
    if all(each.operation != WAIT for each in code.values()):
        return "it never executes griddepcontrol.wait"
    pending, reached = [0], {0}
    while pending:
        instruction = code.get(address := pending.pop())
        if instruction is None or not instruction.is_safe_before_the_wait:
            return (
                f"a thread can reach the instruction at {address:#06x} of its machine code, which "
                "may touch global memory, before griddepcontrol.wait"
            )
        following = set(instruction.successors()) - reached
        reached |= following
        pending += following
    return None
