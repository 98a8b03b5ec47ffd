"""Where gfx1030 differs from GFX9 in ways that compiled kernels do not show."""

import re

import numpy as np
import pytest

from amd import kernel_text, launch, link
from kernmill.emulator.errors import KernelFaultError
from needs import needs_zig

pytestmark = needs_zig

LANE = np.arange(64)
WAIT = "s_waitcnt vmcnt(0) lgkmcnt(0)\n"
LOAD, STORE = "global_load_dword v2, v1, s[4:5]\n", "global_store_dword v1, v2, s[6:7]\n"
RAW = 0x31014000


def run(body, threads=64, lanes=32, **declared):
    """The body has four times the thread's number in v1, and 99 in v2, which is then stored."""
    body = f"v_lshlrev_b32 v1, 2, v0\nv_mov_b32 v2, 99\n{body}\n{STORE}"
    text = kernel_text(body, "gfx1030", wavefront_size32=int(lanes == 32), **declared)
    given, out = np.arange(100, 228, dtype="u4"), np.zeros(threads, "u4")
    launch(link(text, "gfx1030"), "k", 1, threads, given, out)
    return out.tolist()


def buffer(records, flags, stride=0):
    words = f"s_mov_b32 s8, s4\ns_or_b32 s9, s5, {stride << 16}\ns_mov_b32 s10, {records}\n"
    return f"{words}s_mov_b32 s11, {flags}\n"


def test_stores_do_not_count_in_vmcnt():
    body = f"{LOAD}global_store_dword v1, v0, s[6:7]\n"
    assert (
        run(f"{body}s_waitcnt vmcnt(0)") == run(f"{body}s_waitcnt_vmcnt null, 0") == [*LANE + 100]
    )
    for wait in ("s_waitcnt vmcnt(1)", "s_waitcnt_vscnt null, 0", "s_waitcnt_lgkmcnt null, 0"):
        with pytest.raises(KernelFaultError, match=r"reads v2 before .* vmcnt\(0\)"):
            run(body + wait)


def test_only_an_atomic_that_returns_counts_in_vmcnt():
    assert run(f"{LOAD}global_atomic_add v3, v1, v0, s[6:7] glc\ns_waitcnt vmcnt(1)")[0] == 100
    with pytest.raises(KernelFaultError, match="reads v2 before"):
        run(f"{LOAD}global_atomic_add v1, v0, s[6:7]\ns_waitcnt vmcnt(1)")


def test_lgkmcnt_has_six_bits():
    body = "ds_write_b32 v1, v0\nds_read_b32 v2, v1\n" + "ds_read_b32 v3, v1\n" * 20
    assert run(f"{body}s_waitcnt lgkmcnt(20)", lds=256) == [*LANE]
    with pytest.raises(KernelFaultError, match=r"lgkmcnt\(20\)"):
        run(f"{body}s_waitcnt lgkmcnt(21)", lds=256)


def test_a_race_is_found_among_32_waves():
    body = f"ds_write_b32 v1, v0\n{WAIT}BARRIER\nv_mov_b32 v3, 4092\nds_read_b32 v2, v3\n{WAIT}"
    assert run(body.replace("BARRIER", "s_barrier"), 1024, lds=4096) == [1023] * 1024
    with pytest.raises(KernelFaultError, match="which wave 31 wrote"):
        run(body.replace("BARRIER", ""), 1024, lds=4096)


def test_a_fault_names_its_lane_in_a_wave_of_32():
    with pytest.raises(KernelFaultError, match="in lane 8 of wave 1 "):
        run(f"{LOAD[:-1]} offset:352")


@pytest.mark.parametrize(
    ("descriptor", "operands", "wanted"),
    [
        (buffer(20, RAW), "v1, s[8:11], 0 offen", [100, 101, 102, 103, 104]),
        (buffer(20, RAW), "v1, s[8:11], 8 offen offset:4", [103, 104]),
        (buffer(20, RAW, 8), "v1, s[8:11], null offen", [100, 101, 102, 103, 104]),
        (buffer(1, RAW - (1 << 28)), "v1, s[8:11], 0 offen", [*LANE + 100]),
        (buffer(0, RAW - (1 << 28)), "v1, s[8:11], 0 offen", []),
        (buffer(3, RAW - (2 << 28), 8), "v0, s[8:11], 0 idxen offset:8", [102, 104, 106]),
        (buffer(3, RAW - (3 << 28), 8), "v0, s[8:11], 0 idxen offset:4", [101, 103, 105]),
        (buffer(3, RAW - (3 << 28), 8), "v0, s[8:11], 0 idxen offset:8", []),
        (buffer(0, 0), "v1, s[8:11], 0 offen", []),
    ],
    ids=lambda each: each if "s[8:11]" in str(each) else "",
)
def test_a_descriptor_selects_its_range_check(descriptor, operands, wanted):
    found = run(f"{descriptor}buffer_load_dword v2, {operands}\n{WAIT}")
    assert found == wanted + [0] * (64 - len(wanted))


@pytest.mark.parametrize(("flags", "cause"), [(0x27000, "resource level"), (0x31000000, "format")])
def test_a_wrong_fourth_word_is_a_fault(flags, cause):
    with pytest.raises(KernelFaultError, match=f"{cause} is 0; .* usually 0x31014000"):
        run(f"{buffer(20, flags)}buffer_load_dword v2, v1, s[8:11], 0 offen")


ODD_OFF, ALL_ON = "s_mov_b32 exec_lo, 0x55555555\n", "\ns_mov_b32 exec_lo, -1"
SWAP_PAIRS = "v_mov_b32 v2, v0 dpp8:[1,0,3,2,5,4,7,6]"
NEXT_LANE = "s_mov_b32 s8, 0x87654321\ns_mov_b32 s9, 0x0fedcba9\nv_permlanex16_b32 v2, v0, s8, s9"
IS_EVEN = LANE % 2 == 0
# With 99 in v2, the thread's number in v0, and four times that in v1.
RESULTS = {
    f"{ODD_OFF}{SWAP_PAIRS}{ALL_ON}": np.where(IS_EVEN, 0, 99),
    f"{ODD_OFF}{SWAP_PAIRS} fi:1{ALL_ON}": np.where(IS_EVEN, LANE + 1, 99),
    f"{ODD_OFF}v_mov_b32 v2, v0 row_xmask:1{ALL_ON}": 99,
    f"{ODD_OFF}v_mov_b32 v2, v0 row_xmask:1 bound_ctrl:1{ALL_ON}": np.where(IS_EVEN, 0, 99),
    f"{ODD_OFF}v_mov_b32 v2, v0 row_xmask:1 fi:1{ALL_ON}": np.where(IS_EVEN, LANE + 1, 99),
    f"{ODD_OFF}{NEXT_LANE}{ALL_ON}": 99,
    f"{ODD_OFF}{NEXT_LANE} op_sel:[0,1]{ALL_ON}": np.where(IS_EVEN, 0, 99),
    f"{ODD_OFF}{NEXT_LANE} op_sel:[1,0]{ALL_ON}": np.where(IS_EVEN, (LANE ^ 16) + 1, 99),
    "v_dot4c_i32_i8 v2, v0, v0 dpp8:[3,3,3,3,3,3,3,3]": 99 + (LANE // 8 * 8 + 3) * LANE,
    # A mask is one register, so its neighbour keeps its value.
    "s_mov_b32 vcc_hi, 7\nv_cmp_ne_u32 vcc_lo, 1, v0\nv_mov_b32 v2, vcc_hi": 7,
    "s_mov_b64 vcc, -1\ns_mov_b32 vcc_lo, 0\ns_cbranch_vccz 1\nv_mov_b32 v2, 0": 99,
    f"s_mov_b32 vcc_lo, 5\nv_cmpx_gt_u32 3, v0\nv_mov_b32 v2, vcc_lo{ALL_ON}": np.where(
        LANE < 3, 5, 99
    ),
    # MISA's kernels use 64-bit masks in waves of 32, and leave VCC out of their operands.
    f"v_cmp_gt_u32 3, v0\ns_and_saveexec_b64 s[8:9], vcc\nv_cndmask_b32 v2, 0, 1{ALL_ON}": np.where(
        LANE < 3, 1, 99
    ),
    "v_add_co_u32 v2, null, -1, v2\nv_add3_u32 v2, v2, null, 0x1234": 98 + 0x1234,
    "s_mov_b64 s[102:103], 3\ns_mov_b32 s105, 4\nv_add_nc_u32 v2, s102, s105": 7,
    "v_mov_b32 v2, -1\nv_cvt_f16_f32 v2, 1.0": 0xFFFF3C00,
    "v_mov_b32 v2, 0x70005\nv_add_nc_u16 v2, v2, 1 op_sel:[1,0,1]": 0x80005,
    "v_mov_b32 v2, 0x13c00\nv_fmac_f16 v2, 2.0, v2": 0x14200,
    "v_pk_add_u16 v2, 0x20001, v2 op_sel_hi:[1,0]": 101 << 16 | 100,
    "s_denorm_mode 0\nv_mul_f32 v2, 1.0, v2": 0,
    "s_round_mode 1\nv_add_f32 v2, 1.0, v2": 0x3F800001,
    # GFX9 would need wait states here.
    "v_readfirstlane_b32 s8, v0\nv_readlane_b32 s9, v1, s8\nv_mov_b32 v2, s9": LANE // 32 * 128,
}


@pytest.mark.slow
def test_each_beside_its_definition():
    for body, wanted in RESULTS.items():
        assert run(body) == np.broadcast_to(wanted, 64).tolist(), body


def test_conditional_and_float_atomics():
    atomic = "global_atomic_{} v3, v1, {}, s[4:5] glc\n" + LOAD + WAIT
    assert run(atomic.format("csub", "v1")) == [*(100 - 3 * LANE).clip(0)]
    assert run("v_mov_b32 v4, -1.0\n" + atomic.format("fmax", "v4")) == [*LANE + 100]
    assert run("v_mov_b32 v4, -1.0\n" + atomic.format("fmin", "v4")) == [0xBF800000] * 64


def test_running_into_the_padding_is_a_fault():
    with pytest.raises(KernelFaultError, match=re.escape("an s_endpgm may be missing")):
        run("s_code_end")
