"""Registers and constants, numbered as in an instruction's 9-bit source field."""

import functools
import string
from collections.abc import Iterable
from typing import NamedTuple

VCC, M0, NULL, EXEC = 106, 124, 125, 126  # GFX10's null reads as zero, and drops what it is given
SCALAR_REGISTERS = 128
# GFX9 encodes these two pairs as 102 to 105, where GFX10 has SGPRs. They take unused numbers here.
INVALID, FLAT_SCRATCH, XNACK_MASK, SCALAR_ROWS = 209, 210, 212, 214
DPP8, DPP8_FETCHING_INACTIVE = 233, 234
SHARED_BASE, SHARED_LIMIT, PRIVATE_BASE, PRIVATE_LIMIT = 235, 236, 237, 238
SDWA, DPP, VCCZ, EXECZ, SCC, LITERAL = 249, 250, 251, 252, 253, 255
V0, A0 = 256, 512  # accumulation registers have no such numbers in the encoding

# Parts of a register, as SDWA selects them: each with its first bit and its width.
FIELDS = {
    "BYTE_0": (0, 8), "BYTE_1": (8, 8), "BYTE_2": (16, 8), "BYTE_3": (24, 8),
    "WORD_0": (0, 16), "WORD_1": (16, 16), "DWORD": (0, 32),
}  # fmt: skip
BYTE_FLOATS = ("fp8", "bf8")
HALVES = ("WORD_0", "WORD_1")
INTEGERS = {128 + n: n for n in range(65)} | {192 + n: -n for n in range(1, 17)}
FLOATS = dict(enumerate((0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, 0.15915494309189532), 240))
# Flat addresses in these ranges mean the LDS and scratch memory. No host address is this high.
SHARED_APERTURE, PRIVATE_APERTURE = 1 << 48, 2 << 48
APERTURES = {SHARED_BASE: SHARED_APERTURE, SHARED_LIMIT: SHARED_APERTURE + 0xFFFFFFFF}
APERTURES |= {PRIVATE_BASE: PRIVATE_APERTURE, PRIVATE_LIMIT: PRIVATE_APERTURE + 0xFFFFFFFF}

_PAIRS = {FLAT_SCRATCH: "flat_scratch", XNACK_MASK: "xnack_mask", VCC: "vcc", EXEC: "exec"}
_NAMES = {
    NULL: "null", M0: "m0", SHARED_BASE: "src_shared_base", SHARED_LIMIT: "src_shared_limit",
    PRIVATE_BASE: "src_private_base", PRIVATE_LIMIT: "src_private_limit",
    VCCZ: "src_vccz", EXECZ: "src_execz", SCC: "src_scc",
}  # fmt: skip
_SCALARS = {*range(SCALAR_REGISTERS), *range(FLAT_SCRATCH, SCALAR_ROWS)} - {NULL}
_FILES = ((A0, "a"), (V0, "v"), (108, "ttmp"), (0, "s"))


@functools.cache
def width_of(type_name: str) -> int:
    """Types are spelled as in mnemonics: u16, f32, b128. v2f16 is a pair. A mask has a bit for
    each lane, and is mask32 in waves of 32."""
    if type_name.startswith("v2"):
        return 2 * width_of(type_name[2:])
    return 64 if type_name == "mask" else int(type_name.lstrip(string.ascii_lowercase))


class Operand(NamedTuple):
    code: int
    type: str = "b32"
    literal: int = 0
    is_negated: bool = False
    is_absolute: bool = False
    field: str = "DWORD"
    is_extended: bool = False  # the field's sign fills the bits above it
    preserves: bool = False  # a write keeps the bits outside the field

    @property
    def words(self) -> int:
        return -(-width_of(self.type) // 32)

    @property
    def is_register(self) -> bool:
        return self.code >= V0 or self.code in _SCALARS

    @property
    def is_mask(self) -> bool:
        return self.type.startswith("mask")

    @property
    def is_known(self) -> bool:
        constants = (INTEGERS, FLOATS, _NAMES, (LITERAL,))
        return self.is_register or any(self.code in each for each in constants)

    @property
    def registers(self) -> int:
        """A set of registers is an integer with a bit for each."""
        if self.code in (VCCZ, EXECZ):
            return 3 << (VCC if self.code == VCCZ else EXEC)
        return ((1 << self.words) - 1) << self.code if self.is_register else 0

    def _plain(self) -> str:
        code, count = self.code, self.words
        if code in _NAMES:
            return _NAMES[code]
        if not self.is_register:
            return hex(self.literal) if code == LITERAL else str((INTEGERS | FLOATS).get(code, "?"))
        if pair := _PAIRS.get(code & ~1):
            return pair if count > 1 and code in _PAIRS else f"{pair}_{('lo', 'hi')[code & 1]}"
        first, file = next(each for each in _FILES if code >= each[0])
        number = code - first
        return f"{file}{number}" if count == 1 else f"{file}[{number}:{number + count - 1}]"

    def __str__(self) -> str:
        text = f"|{self._plain()}|" if self.is_absolute else self._plain()
        if self.is_negated:
            return f"-{text}" if self.is_register or self.is_absolute else f"neg({text})"
        return text


def registers_of(operands: Iterable[Operand | None]) -> int:
    registers = 0
    for operand in filter(None, operands):
        registers |= operand.registers
    return registers


def first_register(registers: int) -> Operand:
    return Operand((registers & -registers).bit_length() - 1)
