"""The decoder beside LLVM's assembler: what it prints must assemble to what it prints again."""

import random
import re

import pytest

from amd import ROUNDS, WAVE_KINDS, clang, wave_flags
from kernmill.emulator.decoding import decode
from kernmill.emulator.isa import OPERATIONS
from kernmill.util.elf import section_bytes
from needs import needs_zig
from random_instructions import random_instructions


def assembled(texts, architecture, lanes=64):
    """Those that LLVM takes, and their code."""
    flags = "-c", *wave_flags(architecture, lanes)
    _, said = clang("\n".join(texts), architecture, *flags)
    refused = {int(line) - 1 for line in re.findall(r"kernel\.s:(\d+):\d+: error", said)}
    texts = [text for number, text in enumerate(texts) if number not in refused]
    made, said = clang("".join(f"{text}\n.p2align 4\n" for text in texts), architecture, *flags)
    return texts, section_bytes(made, ".text")


@pytest.mark.slow
@needs_zig
@pytest.mark.parametrize(("architecture", "lanes"), WAVE_KINDS)
def test_random_instructions_survive_llvms_assembler(architecture, lanes):
    drawn = list(random_instructions(architecture, random.Random(ROUNDS), 12 * ROUNDS, lanes))
    texts, code = assembled(list(dict.fromkeys(each.text for each in drawn)), architecture, lanes)
    again = [decode(code[16 * n : 16 * n + 12], architecture, lanes) for n in range(len(texts))]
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
        (".long 0xddfca000, 0", ".long 0xddfca000"),  # no such opcode, with the LDS bit set
    ],
)
def test_what_cannot_run_has_a_name(text, name):
    found = decode(assembled([text], "gfx942")[1], "gfx942")
    assert (found.name, found.operation) == (name, None)


@pytest.mark.slow
def test_any_bytes_decode():
    rng = random.Random(0)
    known = 0
    for _ in range(20_000 * ROUNDS):
        found = decode(rng.randbytes(12), *rng.choice(WAVE_KINDS))
        assert found.text and found.size in (4, 8, 12)
        assert found.operation in (None, OPERATIONS.get(found.name))
        known += bool(found.operation)
    assert known > 5000


@needs_zig
@pytest.mark.parametrize(
    "text",
    [
        "v_mfma_f32_4x4x1f32 a[0:3], v0, v1, a[0:3]",
        "v_accvgpr_read_b32 v0, a0",
        "v_dot2c_f32_f16 v0, v1, v2",
        "global_atomic_add_f32 v0, v1, s[0:1]",
    ],
)
def test_gfx906_lacks_what_gfx908_added(text):
    _, code = assembled([text], "gfx908")
    assert decode(code, "gfx908").operation and not decode(code, "gfx906").operation
