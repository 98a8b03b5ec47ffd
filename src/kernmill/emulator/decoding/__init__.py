"""Decodes machine code into instructions."""

from collections.abc import Callable

from ..code_object import bits
from ..instruction import Instruction
from . import memory, scalar, vector
from .decoder import Decoder
from .opcodes import mnemonics

# By an instruction's leading bits, of which the longest match counts: its encoding, the first bit
# and the width of its opcode, and the function that decodes the rest.
_ENCODINGS: dict[str, tuple[str, int, int, Callable[[Decoder], Instruction]]] = {
    "101111101": ("SOP1", 8, 8, scalar.alu),
    "101111110": ("SOPC", 16, 7, scalar.alu),
    "101111111": ("SOPP", 16, 7, scalar.sopp),
    "110100111": ("VOP3P", 16, 7, vector.vop3p),
    "0111110": ("VOPC", 17, 8, vector.short_form),
    "0111111": ("VOP1", 9, 8, vector.short_form),
    "110000": ("SMEM", 18, 8, memory.smem),
    "110100": ("VOP3", 16, 10, vector.vop3),
    "110110": ("DS", 17, 8, memory.ds),
    "110111": ("GLOBAL", 18, 7, memory.flat),
    "111000": ("MUBUF", 18, 7, memory.mubuf),
    "111010": ("MTBUF", 15, 4, Decoder.unknown),
    "1011": ("SOPK", 23, 5, scalar.sopk),
    "10": ("SOP2", 23, 7, scalar.alu),
    "0": ("VOP2", 25, 6, vector.short_form),
}


def decode(code: bytes, architecture: str) -> Instruction:
    """The first instruction in `code`, which has at most 8 bytes."""
    value = int.from_bytes(code[:8], "little")
    leading = f"{bits(value, 23, 9):09b}"
    for prefix, (encoding, low, width, decode_rest) in _ENCODINGS.items():
        if leading.startswith(prefix):
            name = mnemonics(architecture)[encoding].get(bits(value, low, width), "")
            return decode_rest(Decoder(value, architecture, encoding, name))
    return Decoder(value, architecture, "", "").unknown(size=4)
