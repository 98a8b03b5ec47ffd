"""Random encodings of each instruction that the emulator knows."""

import re

from kernmill.emulator.decoding import decode
from kernmill.emulator.decoding.opcodes import mnemonics

# Each encoding's fixed bits, where its opcode starts, and its other fields: first bit and kind.
SCALAR, SOURCE, VECTOR, LITERAL = "scalar", "source", "vector", "literal"
THREE = [(0, VECTOR), (32, SOURCE), (41, SOURCE), (50, SOURCE)]
FLAT = [(0, 13), (16, 1), (17, 1), (25, 1), (32, VECTOR), (40, VECTOR), (55, 1), (56, VECTOR)]
ENCODINGS = {
    "SOP1": (0xBE800000, 8, [(0, SCALAR), (16, "register"), (32, LITERAL)]),
    "SOP2": (0x80000000, 23, [(0, SCALAR), (8, SCALAR), (16, "register"), (32, LITERAL)]),
    "SOPC": (0xBF000000, 16, [(0, SCALAR), (8, SCALAR), (32, LITERAL)]),
    "SOPK": (0xB0000000, 23, [(0, 16), (16, "register"), (32, LITERAL)]),
    "SOPP": (0xBF800000, 16, [(0, 16)]),
    "SMEM": (0xC0000000, 18, [(1, 4), (8, 3), (14, 1), (16, 1), (17, 1), (32, 6), (57, 6)]),
    "VOP1": (0x7E000000, 9, [(0, "first"), (17, VECTOR)]),
    "VOP2": (0x00000000, 25, [(0, "first"), (9, VECTOR), (17, VECTOR)]),
    "VOPC": (0x7C000000, 17, [(0, "first"), (9, VECTOR)]),
    "VOP3": (0xD0000000, 16, [*THREE, (8, 3), (11, 4), (15, 1), (59, 2), (61, 3)]),
    "VOP3P": (0xD3800000, 16, [*THREE, (8, 3), (11, 4), (15, 1), (59, 2), (61, 3)]),
    "DS": (0xD8000000, 17, [(0, 16), (25, 1), *((n, VECTOR) for n in (32, 40, 48, 56))]),
    "FLAT": (0xDC000000, 18, FLAT),
    "SCRATCH": (0xDC004000, 18, [*FLAT, (13, 1), (48, "base")]),
    "GLOBAL": (0xDC008000, 18, [*FLAT, (48, "base")]),
    "MUBUF": (
        0xE0000000,
        18,
        [(0, 12), (12, 4), (17, 1), (32, VECTOR), (40, VECTOR), (48, 4), (55, 1), (56, "register")],
    ),
}
LONG = [*THREE, (8, 3), (11, 4), (15, 1), (59, 2), (61, 3), (64, LITERAL)]
FLAT_10 = [(0, 12), (12, 1), (16, 1), (17, 1), (32, VECTOR), (40, VECTOR), (56, VECTOR)]
BUFFER_10 = [(0, 12), (12, 4), (32, VECTOR), (40, VECTOR), (48, 4), (54, 1), (56, "register")]
ENCODINGS_10 = ENCODINGS | {
    "SMEM": (0xF4000000, 18, [(1, 4), (8, 3), (14, 1), (16, 1), (32, 6), (57, "base")]),
    "VOP3": (0xD4000000, 16, LONG),
    "VOP3P": (0xCC000000, 16, LONG),
    "DS": (0xD8000000, 18, [(0, 16), *((n, VECTOR) for n in (32, 40, 48, 56))]),
    "FLAT": (0xDC000000 | 125 << 48, 18, FLAT_10),
    "SCRATCH": (0xDC004000, 18, [*FLAT_10, (48, "base")]),
    "GLOBAL": (0xDC008000, 18, [*FLAT_10, (48, "base")]),
    "MUBUF": (0xE0000000, 18, BUFFER_10),
}


def random_field(rng, kind, is_gfx10=False):
    """Mostly what any instruction takes, so that few draws are invalid."""
    register = rng.choice([4 * rng.randrange(25)] * 6 + [rng.randrange(102), 106, 124, 126])
    if is_gfx10:
        register = rng.choice([register] * 6 + [102, 104, 125])
    constant = rng.choice([rng.randrange(128, 209), rng.randrange(240, 249)])
    vector = rng.choice([4 * rng.randrange(50)] * 3 + [rng.randrange(256)])
    if kind == "first":
        extension = rng.getrandbits(32) & rng.choice([-1, 0xFF01FFFF, 0x07071FFF])
        extended = [249, 250, 233, 234] if is_gfx10 else [249, 249, 250, 250]
        code = rng.choice([256 + vector] * 3 + [register, constant, *extended, 255])
        return code | (extension if code in extended else random_field(rng, LITERAL)) << 32
    if isinstance(kind, int):
        bits = rng.getrandbits(kind)
        return bits if rng.random() < (0.7 if kind > 4 else 0.25) else 0
    return {
        "register": register,
        "base": rng.choice([0x7F, register, *[125] * is_gfx10]),
        SCALAR: rng.choice([register, register, constant, 255]),
        SOURCE: rng.choice([256 + vector] * 5 + [register, constant, *[255] * is_gfx10]),
        VECTOR: vector,
        LITERAL: rng.randrange(0x4500, 0x7C00),  # no inline constant, in any type
    }[kind]


def random_instructions(architecture, rng, each, lanes=64):
    is_gfx10 = architecture == "gfx1030"
    for encoding, (fixed, place, fields) in (ENCODINGS_10 if is_gfx10 else ENCODINGS).items():
        table = mnemonics(architecture)["GLOBAL" if encoding in ("FLAT", "SCRATCH") else encoding]
        for opcode in table:
            is_long = encoding == "VOP3P" or opcode >= (320 if is_gfx10 else 448)
            for number in range(each * (3 if is_long else 1)):
                word = fixed | opcode << place
                for low, kind in fields:  # half have no modifiers, which many refuse
                    is_left = isinstance(kind, int) and kind <= 4 and number % 2
                    # Some take no vector register as their later sources, or as any.
                    is_constant = kind == SOURCE and low >= {1: 41, 3: 32}.get(number % 12, 64)
                    value = random_field(rng, kind, is_gfx10)
                    value = rng.randrange(128, 192) if is_constant else value
                    word |= 0 if is_left else value << low
                found = decode(word.to_bytes(12, "little"), architecture, lanes)
                # LLVM takes some cache bits that it then leaves out.
                if found.operation and not re.search(
                    r"atomic.*_b?f\d+ .* sc[c1]|^buffer_(wb|inv).* |^buffer_atomic.* dlc",
                    found.text,
                ):
                    yield found
