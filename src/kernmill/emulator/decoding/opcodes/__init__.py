"""The name of every opcode, also of those that the emulator cannot run.

A listing has the mnemonics of each [ENCODING] in the order of their opcodes, and @N goes on at
opcode N. A name in braces stands for a run of comparisons, one for each of its tests.
"""

import functools
import re

from ...architectures import ARCHITECTURES
from . import gfx9, gfx10

_TESTS = {
    "ordered": "f lt eq le gt lg ge o",
    "unordered": "u nge nlg ngt nle neq nlt tru",
    "integer": "f lt eq le gt ne ge t",
    "plain": "lt eq le gt ne ge",
}
_GENERATIONS = {9: (gfx9.LISTING, gfx9.IN_VOP3), 10: (gfx10.LISTING, gfx10.IN_VOP3)}
_SHORT_OPCODES = {"VOPC": 256, "VOP2": 64, "VOP1": 128}


def _names(word: str, architecture: str) -> list[str]:
    """The mnemonics that a word of a listing stands for. One that the GPU lacks is empty."""
    if run := re.search(r"\{(\w+)\}", word):
        return [word.replace(run[0], test) for test in _TESTS[run[1]].split()]
    name = word.split("|")[gfx9.COLUMNS[architecture]] if "|" in word else word
    return ["" if architecture == "gfx906" and gfx9.NOT_ON_GFX906.fullmatch(name) else name]


@functools.cache
def mnemonics(architecture: str) -> dict[str, dict[int, str]]:
    """By encoding and opcode."""
    listing, in_vop3 = _GENERATIONS[ARCHITECTURES[architecture].generation]
    tables: dict[str, dict[int, str]] = {}
    for encoding, listed in re.findall(r"(?m)^\[(\w+)\]([^\[]*)", listing):
        table, opcode = tables.setdefault(encoding, {}), 0
        for word in listed.split():
            if word.startswith("@"):
                opcode = int(word[1:])
                continue
            names = _names(word, architecture)
            table |= {number: name for number, name in enumerate(names, opcode) if name}
            opcode += len(names)
    for encoding, first in in_vop3.items():
        tables["VOP3"] |= {first + opcode: name for opcode, name in tables[encoding].items()}
    return tables


def has_short_form(generation: int, opcode: int) -> bool:
    """Whether an opcode of VOP3 is that of an instruction which VOP1, VOP2 or VOPC has too."""
    _, in_vop3 = _GENERATIONS[generation]
    return any(0 <= opcode - in_vop3[name] < count for name, count in _SHORT_OPCODES.items())
