"""The name of every opcode, also of those that the emulator cannot run."""

import functools
import itertools
import re

from ..code_object import ARCHITECTURES
from .names import LISTING

_OF_FLOATS = "f lt eq le gt lg ge o u nge nlg ngt nle neq nlt tru"
_OF_INTEGERS = "f lt eq le gt ne ge t"
_FLOATS, _FORMS = ("f16", "f32", "f64"), ("v_cmp", "v_cmpx")
# Where the short vector encodings' opcodes start among VOP3's.
IN_VOP3 = {"VOPC": 0, "VOP2": 0x100, "VOP1": 0x140}


def _comparisons() -> dict[int, str]:
    classes = (f"{form}_class_{kind}" for kind in ("f32", "f64", "f16") for form in _FORMS)
    floats = itertools.product(_FLOATS, _FORMS, _OF_FLOATS.split())
    integers = itertools.product((16, 32, 64), _FORMS, "iu", _OF_INTEGERS.split())
    return {
        **dict(enumerate(classes, 16)),
        **dict(enumerate((f"{form}_{test}_{kind}" for kind, form, test in floats), 32)),
        **dict(enumerate((f"{form}_{test}_{sign}{n}" for n, form, sign, test in integers), 160)),
    }


@functools.cache
def mnemonics(architecture: str) -> dict[str, dict[int, str]]:
    """By encoding and opcode."""
    column = list(ARCHITECTURES.values()).index(architecture)
    tables = {"VOPC": _comparisons()}
    for encoding, listed in re.findall(r"(?m)^\[(\w+)\]([^\[]*)", LISTING):
        table, opcode = tables.setdefault(encoding, {}), 0
        for word in listed.split():
            if word.startswith("@"):
                opcode = int(word[1:])
                continue
            if name := (word.split("|")[column] if "|" in word else word):
                table[opcode] = name
            opcode += 1
    for encoding, first in IN_VOP3.items():
        tables["VOP3"] |= {first + opcode: name for opcode, name in tables[encoding].items()}
    return tables
