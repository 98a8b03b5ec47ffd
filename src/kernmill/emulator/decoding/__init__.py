"""Decodes machine code into instructions."""

from ..code_object import bits
from ..instruction import Instruction
from . import memory, scalar, vector
from .words import InstructionBits

# By an instruction's leading bits. The longest that matches counts.
_ENCODINGS = {
    "101111101": scalar.sop1,
    "101111110": scalar.sopc,
    "101111111": scalar.sopp,
    "110100111": vector.vop3p,
    "0111110": vector.vopc,
    "0111111": vector.vop1,
    "110000": memory.smem,
    "110100": vector.vop3,
    "110110": memory.ds,
    "110111": memory.flat,
    "111000": memory.mubuf,
    "111010": memory.mtbuf,
    "1011": scalar.sopk,
    "10": scalar.sop2,
    "0": vector.vop2,
}


def decode(code: bytes, architecture: str) -> Instruction:
    """The first instruction in `code`, which has at most 8 bytes."""
    words = InstructionBits(int.from_bytes(code[:8], "little"), architecture)
    leading = f"{bits(words.value, 23, 9):09b}"
    for prefix, read in _ENCODINGS.items():
        if leading.startswith(prefix):
            return read(words)
    return words.unknown(None, 4)
