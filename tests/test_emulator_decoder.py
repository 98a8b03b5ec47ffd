"""The decoder beside LLVM's assembler: what it prints must assemble to what it prints again."""

import random
import re

import pytest

from amd import ARCHITECTURES, ROUNDS, clang
from kernmill.emulator.decoding import decode
from kernmill.emulator.decoding.opcodes import mnemonics
from kernmill.emulator.elf import Elf
from kernmill.emulator.isa import OPERATIONS
from support import needs_zig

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


def random_field(rng, kind):
    """Mostly what any instruction takes, so that few draws are invalid."""
    register = rng.choice([4 * rng.randrange(25)] * 6 + [rng.randrange(102), 106, 124, 126])
    constant = rng.choice([rng.randrange(128, 209), rng.randrange(240, 249)])
    vector = rng.choice([4 * rng.randrange(50)] * 3 + [rng.randrange(256)])
    if kind == "first":
        extension = rng.getrandbits(32) & rng.choice([-1, 0xFF01FFFF, 0x07071FFF])
        code = rng.choice([256 + vector] * 3 + [register, constant, 249, 249, 250, 250, 255])
        return code | (extension if code in (249, 250) else random_field(rng, LITERAL)) << 32
    if isinstance(kind, int):
        return rng.getrandbits(kind) * (rng.random() < (0.7 if kind > 4 else 0.25))
    return {
        "register": register,
        "base": rng.choice([0x7F, register]),
        SCALAR: rng.choice([register, register, constant, 255]),
        SOURCE: rng.choice([256 + vector] * 5 + [register, constant]),
        VECTOR: vector,
        LITERAL: rng.randrange(0x4500, 0x7C00),  # no inline constant, in any type
    }[kind]


def random_instructions(architecture, rng, each):
    for encoding, (fixed, place, fields) in ENCODINGS.items():
        table = mnemonics(architecture)["GLOBAL" if encoding in ("FLAT", "SCRATCH") else encoding]
        for opcode in table:
            for number in range(each * (3 if encoding == "VOP3P" or opcode >= 448 else 1)):
                word = fixed | opcode << place
                for low, kind in fields:  # half have no modifiers, which many refuse
                    is_left = isinstance(kind, int) and kind <= 4 and number % 2
                    # Some take no vector register as their later sources, or as any.
                    is_constant = kind == SOURCE and low >= {1: 41, 3: 32}.get(number % 12, 64)
                    value = rng.randrange(128, 192) if is_constant else random_field(rng, kind)
                    word |= 0 if is_left else value << low
                found = decode(word.to_bytes(8, "little"), architecture)
                # LLVM takes some cache bits that it then leaves out.
                if found.operation and not re.search(
                    r"atomic.*_b?f\d+ .* sc[c1]|^buffer_(wb|inv).* ", found.text
                ):
                    yield found


def assembled(texts, architecture):
    """Those that LLVM takes, and their code."""
    _, said = clang("\n".join(texts), architecture, "-c")
    refused = {int(line) - 1 for line in re.findall(r"kernel\.s:(\d+):\d+: error", said)}
    texts = [text for number, text in enumerate(texts) if number not in refused]
    made, said = clang("".join(f"{text}\n.p2align 4\n" for text in texts), architecture, "-c")
    elf = Elf(made)
    return texts, elf.bytes_of(elf.sections[elf.find(".text")])


@needs_zig
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_random_instructions_survive_llvms_assembler(architecture):
    drawn = list(random_instructions(architecture, random.Random(ROUNDS), 12 * ROUNDS))
    texts, code = assembled(list(dict.fromkeys(each.text for each in drawn)), architecture)
    again = [decode(code[16 * n : 16 * n + 8], architecture) for n in range(len(texts))]
    assert [(a, b.text) for a, b in zip(texts, again, strict=True) if a != b.text] == []
    for number, each in enumerate(again):  # s_nop follows as padding
        assert code[16 * number + each.size :][:4] == b"\0\0\x80\xbf", each.text
    unseen = {each.name for each in drawn} - {each.name for each in again}
    assert all(name.startswith("flat_atomic") for name in unseen), unseen  # older GPUs lack some


@needs_zig
@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("v_cubeid_f32 v0, v1, v2, v3", "v_cubeid_f32"),
        ("s_set_gpr_idx_on s0, 1", "s_set_gpr_idx_on"),
        ("tbuffer_load_format_x v0, off, s[0:3], 0", "tbuffer_load_format_x"),
        ("buffer_load_dword off, s[0:3], 0 lds", "buffer_load_dword lds"),
        ("v_smfmac_f32_16x16x32_f16 a[0:3], v[0:1], v[2:5], v6", "v_smfmac_f32_16x16x32_f16"),
        (".long 0xfc000000", ".long 0xfc000000"),
    ],
)
def test_what_cannot_run_has_a_name(text, name):
    found = decode(assembled([text], "gfx942")[1], "gfx942")
    assert (found.name, found.operation) == (name, None)


def test_any_bytes_decode():
    rng = random.Random(0)
    known = 0
    for _ in range(20_000 * ROUNDS):
        found = decode(rng.randbytes(8), rng.choice(ARCHITECTURES))
        assert found.text and found.size in (4, 8)
        assert found.operation in (None, OPERATIONS.get(found.name))
        known += bool(found.operation)
    assert known > 5000
