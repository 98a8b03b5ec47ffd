"""Instructions that compilers seldom write, beside results worked out apart from the emulator."""

import contextlib
import math
import random
import re

import numpy as np
import pytest

from amd import ROUNDS, WAVE_KINDS, kernel_text, launch, link
from kernmill.emulator.errors import RunError
from kernmill.emulator.startup import Geometry, LaunchState
from needs import needs_zig
from random_instructions import random_instructions

pytestmark = needs_zig


def signed(x, width=32):
    return (x % 2**width ^ 2 ** (width - 1)) - 2 ** (width - 1)


def half(x):
    return float(np.uint16(x & 0xFFFF).view("f2"))


def single(x):
    return float(np.uint32(x).view("f4"))


def as_half(x):
    return int(np.float16(x).view("u2"))


def as_single(x):
    return int(np.float32(x).view("u4"))


def leading(x, width):
    return width - x.bit_length() if x else -1


def clipped(x, least, most):
    return min(max(x, least), most)


KEPT = 0xDEAD0000  # v1 and s1 start as 0xDEADBEEF
# With a, b and c in v2 to v4, or in s2 to s4. SCC starts as c & 1, and is in s0 afterwards.
OF_WORDS = {
    "v_bfm_b32 v1, v2, v3": lambda a, b, c: (2 ** (a % 32) - 1) << b % 32,
    "v_sad_hi_u8 v1, v2, v3, v4": lambda a, b, c: (
        c + (sum(abs((a >> n & 255) - (b >> n & 255)) for n in (0, 8, 16, 24)) << 16)
    ),
    "v_sad_u32 v1, v2, v3, v4": lambda a, b, c: abs(a - b) + c,
    "v_ashrrev_i16 v1, v2, v3": lambda a, b, c: signed(b, 16) >> a % 16 & 0xFFFF,
    "v_subrev_u16 v1, v2, v3": lambda a, b, c: b - a & 0xFFFF,
    "v_min_u16 v1, v2, v3": lambda a, b, c: min(a & 0xFFFF, b & 0xFFFF),
    "v_max3_u16 v1, v2, v3, v4": lambda *all: KEPT | max(x & 0xFFFF for x in all),
    "v_med3_i16 v1, v2, v3, v4 op_sel:[1,1,1,0]": lambda *all: (
        KEPT | sorted(signed(x >> 16, 16) for x in all)[1] & 0xFFFF
    ),
    "v_sub_i16 v1, v2, v3 clamp": lambda a, b, c: (
        KEPT | clipped(signed(a, 16) - signed(b, 16), -32768, 32767) & 0xFFFF
    ),
    "v_min3_i32 v1, v2, v3, v4": lambda *all: min(map(signed, all)),
    "v_med3_u32 v1, v2, v3, v4": lambda *all: sorted(all)[1],
    "v_mad_i32_i24 v1, v2, v3, v4": lambda a, b, c: signed(a, 24) * signed(b, 24) + c,
    "v_mad_i32_i16 v1, v2, v3, v4 op_sel:[1,0,0,0]": lambda a, b, c: (
        signed(a >> 16, 16) * signed(b, 16) + c
    ),
    "v_sub_co_u32 v1, vcc, v2, v3 clamp": lambda a, b, c: max(a - b, 0),
    "v_cvt_pk_i16_i32 v1, v2, v3": lambda a, b, c: sum(
        (clipped(signed(x), -32768, 32767) & 0xFFFF) << n for x, n in ((a, 0), (b, 16))
    ),
    "v_cvt_f32_ubyte3 v1, v2": lambda a, b, c: as_single(a >> 24),
    "v_cvt_off_f32_i4 v1, v2": lambda a, b, c: as_single(signed(a, 4) / 16),
    "v_pk_mad_i16 v1, v2, v3, v4 op_sel:[1,0,0] op_sel_hi:[0,1,1]": lambda a, b, c: (
        (a >> 16) * b + c & 0xFFFF | a * (b >> 16) + (c >> 16) << 16
    ),
    "v_pk_sub_u16 v1, v2, v3 clamp": lambda a, b, c: sum(
        max((a >> n & 0xFFFF) - (b >> n & 0xFFFF), 0) << n for n in (0, 16)
    ),
    "v_dot8_u32_u4 v1, v2, v3, v4": lambda a, b, c: (
        c + sum((a >> n & 15) * (b >> n & 15) for n in range(0, 32, 4))
    ),
    "v_accvgpr_write_b32 a0, v2\nv_accvgpr_mov_b32 a1, a0\nv_accvgpr_read_b32 v1, a1": (
        lambda a, b, c: a
    ),
    "s_abs_i32 s1, s2": lambda a, b, c: abs(signed(a)),
    "s_absdiff_i32 s1, s2, s3": lambda a, b, c: abs(signed(a - b)),
    "s_cmovk_i32 s1, 0x8001": lambda a, b, c: -32767 if c & 1 else 0xDEADBEEF,
    "s_cmov_b32 s1, s2": lambda a, b, c: a if c & 1 else 0xDEADBEEF,
    "s_pack_hh_b32_b16 s1, s2, s3": lambda a, b, c: a >> 16 | b & 0xFFFF0000,
    "s_flbit_i32 s1, s2": lambda a, b, c: leading(a ^ 2**32 - 1 if a >> 31 else a, 32),
    "s_ff0_i32_b64 s1, s[2:3]": lambda a, b, c: f"{b << 32 | a:064b}"[::-1].find("0"),
    "s_bcnt0_i32_b64 s1, s[2:3]": lambda a, b, c: 64 - a.bit_count() - b.bit_count(),
    "s_bitset0_b32 s1, s2": lambda a, b, c: 0xDEADBEEF & ~(1 << a % 32),
    "s_bfm_b64 s[0:1], s2, s3": lambda a, b, c: (2 ** (a % 64) - 1) << b % 64 >> 32,
    "s_ashr_i64 s[0:1], s[2:3], s4": lambda a, b, c: signed(b << 32 | a, 64) >> c % 64 >> 32,
    "s_brev_b64 s[0:1], s[2:3]": lambda a, b, c: int(f"{a:032b}"[::-1], 2),
    "s_nand_b32 s1, s2, s3": lambda a, b, c: ~(a & b),
    "s_orn2_b32 s1, s2, s3": lambda a, b, c: a | ~b,
    "s_lshl3_add_u32 s1, s2, s3\nSCC": lambda a, b, c: 8 * a + b >= 2**32,
    "s_subb_u32 s1, s2, s3\nSCC": lambda a, b, c: b + c % 2 > a,
    "s_add_i32 s1, s2, s3\nSCC": lambda a, b, c: signed(a) + signed(b) != signed(a + b),
    "s_max_u32 s1, s2, s3\nSCC": lambda a, b, c: a > b,
    "s_bitcmp0_b64 s[2:3], s4\nSCC": lambda a, b, c: not (b << 32 | a) >> c % 64 & 1,
    "s_cmpk_lt_u32 s2, 0x9000\nSCC": lambda a, b, c: a < 0x9000,
    "s_cmpk_lt_i32 s2, 0x9000\nSCC": lambda a, b, c: signed(a) < -0x7000,
    "s_andn1_saveexec_b64 s[0:1], s[2:3]\ns_mov_b32 s1, exec_lo": lambda a, b, c: ~a & 1,
    # v5 is an address in the LDS, and v6 one in the input.
    "ds_write_b96 v5, v[2:4]\nds_read_i16 v1, v5 offset:10": lambda a, b, c: signed(c >> 16, 16),
    "ds_write_b8_d16_hi v5, v2\nds_read_i8_d16_hi v1, v5": lambda a, b, c: signed(a >> 16, 8) << 16,
    "ds_write2st64_b32 v5, v2, v3 offset1:1\nds_read_b32 v1, v5 offset:256": lambda a, b, c: b,
    "s_mov_b32 m0, 16\nds_write_addtid_b32 v2 offset:8\nds_read_b32 v1, v5 offset:24": (
        lambda a, b, c: a
    ),
    "LDS ds_inc_u32 v5, v3": lambda a, b, c: 0 if a >= b else a + 1,
    "LDS ds_dec_u32 v5, v3": lambda a, b, c: b if a == 0 or a > b else a - 1,
    "LDS ds_rsub_u32 v5, v3": lambda a, b, c: b - a,
    "LDS ds_mskor_b32 v5, v3, v4": lambda a, b, c: a & ~b | c,
    "LDS ds_cmpst_b32 v5, v2, v4": lambda a, b, c: c,
    "ds_write_b32 v5, v2\nds_wrxchg_rtn_b32 v1, v5, v3": lambda a, b, c: a,
    "global_load_sbyte_d16 v1, v6, s[8:9] offset:1": lambda a, b, c: signed(a >> 8, 8) & 0xFFFF,
    "buffer_load_sshort v1, v6, s[8:11], 2 offen": lambda a, b, c: signed(a >> 16, 16),
    "buffer_load_ubyte_d16_hi v1, v6, s[8:11], 0 offen offset:4": lambda a, b, c: (b & 255) << 16,
    "s_buffer_load_dwordx2 s[0:1], s[8:11], s12": lambda a, b, c: b,
    "s_mov_b32 s10, s12\ns_buffer_load_dword s1, s[8:11], s12": lambda a, b, c: 0,
}
OF_HALVES = {
    "v_fma_f16 v1, v2, v3, -v4": lambda a, b, c: KEPT | as_half(half(a) * half(b) - half(c)),
    "v_subrev_f16 v1, v2, v3": lambda a, b, c: as_half(half(b) - half(a)),
    "v_med3_f16 v1, v2, v3, v4": lambda *all: KEPT | as_half(sorted(map(half, all))[1]),
    "v_ldexp_f16 v1, v2, -3": lambda a, b, c: as_half(half(a) / 8),
    "v_rndne_f16 v1, v2": lambda a, b, c: as_half(np.rint(half(a))),
    "v_rsq_f16 v1, |v2|": lambda a, b, c: as_half(abs(half(a)) ** -0.5),
    "v_exp_f16 v1, v2": lambda a, b, c: as_half(2 ** half(a)),
    "v_frexp_exp_i16_f16 v1, v2": lambda a, b, c: math.frexp(half(a))[1] & 0xFFFF,
    "v_cvt_u16_f16 v1, v2": lambda a, b, c: max(int(half(a)), 0),
    "v_mov_b32 v1, v4\nv_pk_fmac_f16 v1, v2, v3": lambda a, b, c: sum(
        as_half(half(a >> n) * half(b >> n) + half(c >> n)) << n for n in (0, 16)
    ),
    "v_fma_mixhi_f16 v1, v2, 2.0, |v3| op_sel:[1,0,0] op_sel_hi:[1,0,1]": lambda a, b, c: (
        as_half(2 * half(a >> 16) + abs(half(b))) << 16 | 0xBEEF
    ),
    "v_dot2_f32_f16 v1, v2, v3, 0.5": lambda a, b, c: as_single(
        half(a) * half(b) + half(a >> 16) * half(b >> 16) + 0.5
    ),
    "LDS ds_pk_add_f16 v5, v3": lambda a, b, c: sum(
        as_half(half(a >> n) + half(b >> n)) << n for n in (0, 16)
    ),
}
OF_SINGLES = {
    "v_fract_f32 v1, v2": lambda a, b, c: as_single(single(a) % 1),
    "v_cos_f32 v1, v2": lambda a, b, c: as_single(math.cos(2 * math.pi * single(a))),
    "v_min3_f32 v1, v2, v3, v4": lambda *all: as_single(min(map(single, all))),
    "v_mul_legacy_f32 v1, 0, -v1": lambda a, b, c: 0,
    "v_fmaak_f32 v1, v2, v3, 3.0": lambda a, b, c: as_single(single(a) * single(b) + 3),
    "v_fmamk_f32 v1, v2, 3.0, v3": lambda a, b, c: as_single(single(a) * 3 + single(b)),
    "v_cvt_flr_i32_f32 v1, v2": lambda a, b, c: math.floor(single(a)),
    "v_cvt_rpi_i32_f32 v1, v2": lambda a, b, c: math.floor(single(a) + 0.5),
    "v_pk_fma_f32 v[0:1], v[2:3], v[2:3], v[4:5] op_sel_hi:[0,1,0] neg_hi:[1,0,0]": (
        lambda a, b, c: as_single(single(c) - single(a) * single(b))
    ),
    "LDS ds_add_f32 v5, v3": lambda a, b, c: as_single(single(a) + single(b)),
    "LDS ds_max_f32 v5, v3": lambda a, b, c: as_single(max(single(a), single(b))),
}


def around(text):
    """Each workgroup has one thread, and one a, b and c."""
    text = re.sub(r"^LDS (.*)", r"ds_write_b32 v5, v2\n\1\nds_read_b32 v1, v5", text)
    is_scalar = re.search(r"(?m)^s_(?!mov_b32 m0)", text)
    return f"""
        s_mov_b64 s[8:9], s[4:5]\ns_mov_b32 s10, 0x1000\ns_mov_b32 s11, 0x20000
        s_mul_i32 s12, s2, 16\nv_mov_b32 v5, 0\nv_mov_b32 v6, s12
        s_load_dwordx4 s[16:19], s[8:9], s12\ns_waitcnt lgkmcnt(0)
        s_mov_b64 s[2:3], s[16:17]\ns_mov_b32 s4, s18\ns_mov_b32 s1, 0xdeadbeef
        v_mov_b32 v1, s1\nv_mov_b32 v2, s2\nv_mov_b32 v3, s3\nv_mov_b32 v4, s4\ns_bitcmp1_b32 s4, 0
        {text.replace("SCC", "s_cselect_b32 s1, 1, 0")}
        s_mov_b64 exec, 1\ns_waitcnt 0\ns_nop 3\n{"v_mov_b32 v1, s1" if is_scalar else ""}
        global_store_dword v6, v1, s[6:7]"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "dtype"),
    [(OF_WORDS, "u4"), (OF_HALVES, "f2"), (OF_SINGLES, "f4")],
    ids=str.split("u4 f2 f4"),
)
def test_each_beside_its_definition(table, dtype):
    rng, out = np.random.default_rng(ROUNDS), np.zeros((40, 4), "u4")
    given = (rng.normal(size=out.nbytes // np.dtype(dtype).itemsize) * 3).astype(dtype).view("u4")
    if dtype == "u4":
        given = rng.integers(0, 2**32, out.size, "u4") >> rng.choice(
            [0, 0, 17, 31], out.size
        ).astype("u4")
        given = np.where(rng.random(out.size) < 0.3, ~given, given)
    given = given.reshape(out.shape)
    for text, function in table.items():
        program = link(kernel_text(around(text), "gfx942", lds=512, agprs=8), "gfx942")
        launch(program, "k", len(out), 1, given, out)
        assert out[:, 0].tolist() == [function(*row[:3]) % 2**32 for row in given.tolist()], text


@pytest.mark.slow
@pytest.mark.parametrize(("architecture", "lanes"), WAVE_KINDS)
def test_any_instruction_runs_or_is_refused_on_any_values(architecture, lanes):
    own = {"gfx906": {}, "gfx1030": {"wavefront_size32": int(lanes == 32)}}.get(
        architecture, {"agprs": 256}
    )
    text = kernel_text("", architecture, vgprs=256, sgprs=102, lds=4096, **own)
    program, rng = link(text, architecture), np.random.default_rng(ROUNDS)
    kernel, ran = program.code.kernel("k"), set()
    launch = LaunchState(program, kernel, Geometry((1, 1, 1), (128, 1, 1)), [bytes(8)] * 2)
    waves, _ = launch.start(np.arange(1), [])
    states = [rng.integers(0, 2**32, waves.vectors.shape, "u4") >> shift for shift in (0, 22)]
    drawn = list(random_instructions(architecture, random.Random(ROUNDS), 3 * ROUNDS, lanes))
    for number, instruction in enumerate(drawn):
        if (
            "branch" in instruction.name or "pc_b64" in instruction.name
        ):  # they would part the waves
            continue
        if number % 20 == 0:
            waves.vectors[...] = states[number // 20 % 2]
            waves.scalars[...] = waves.vectors[: len(waves.scalars), :, :1]
            waves.read_exec()
        with contextlib.suppress(RunError), np.errstate(all="ignore"):
            program.prepare(instruction, kernel)(waves)
            ran.add(instruction.name)
    assert len(ran) > (650 if "agprs" in own else 600)  # fewer without MFMA
