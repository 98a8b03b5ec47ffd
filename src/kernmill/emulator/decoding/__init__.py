"""Decodes machine code into instructions."""

from collections.abc import Callable

from ..architectures import ARCHITECTURES
from ..code_object import LANES, bits
from ..instruction import Instruction
from . import memory, scalar, vector
from .decoder import Decoder
from .opcodes import mnemonics

MAX_BYTES = 12  # VOP3 with a literal

# By an instruction's leading bits, of which the first match counts: its encoding, the first bit
# and the width of its opcode, and the function that decodes the rest.
Encodings = dict[str, tuple[str, int, int, Callable[[Decoder], Instruction]]]
_COMMON: Encodings = {
    "101111101": ("SOP1", 8, 8, scalar.alu),
    "101111110": ("SOPC", 16, 7, scalar.alu),
    "101111111": ("SOPP", 16, 7, scalar.sopp),
    "0111110": ("VOPC", 17, 8, vector.short_form),
    "0111111": ("VOP1", 9, 8, vector.short_form),
    "110111": ("GLOBAL", 18, 7, memory.flat),
    "1011": ("SOPK", 23, 5, scalar.sopk),
    "10": ("SOP2", 23, 7, scalar.alu),
    "0": ("VOP2", 25, 6, vector.short_form),
}
_GFX9: Encodings = {
    "110100111": ("VOP3P", 16, 7, vector.vop3p),
    "110000": ("SMEM", 18, 8, memory.smem),
    "110100": ("VOP3", 16, 10, vector.vop3),
    "110110": ("DS", 17, 8, memory.ds),
    "111000": ("MUBUF", 18, 7, memory.mubuf),
    "111010": ("MTBUF", 15, 4, Decoder.unknown),
}
_GFX10: Encodings = {
    "110011000": ("VOP3P", 16, 7, vector.vop3p),
    "111101": ("SMEM", 18, 8, memory.smem),
    "110101": ("VOP3", 16, 10, vector.vop3),
    "110110": ("DS", 18, 8, memory.ds),
    "111000": ("MUBUF", 18, 8, memory.mubuf),
    "111010": ("MTBUF", 16, 3, Decoder.unknown),
}
_ENCODINGS = {9: _COMMON | _GFX9, 10: _COMMON | _GFX10}


def decode(code: bytes, architecture: str, lanes: int = LANES) -> Instruction:
    """The first instruction in `code`. A lane mask is one register in waves of 32 `lanes`."""
    value = int.from_bytes(code[:MAX_BYTES], "little")
    leading, encodings = (
        f"{bits(value, 23, 9):09b}",
        _ENCODINGS[ARCHITECTURES[architecture].generation],
    )
    for prefix, (encoding, low, width, decode_rest) in encodings.items():
        if leading.startswith(prefix):
            name = mnemonics(architecture)[encoding].get(bits(value, low, width), "")
            return decode_rest(Decoder(value, architecture, lanes, encoding, name))
    return Decoder(value, architecture, lanes, "", "").unknown(size=4)
