"""What the emulator finds. Each faulty kernel has a twin, which differs in little and passes."""

import contextlib
import re
import subprocess
import sys

import numpy as np
import pytest

from amd import ARCHITECTURES, ROUNDS, kernel_text, launch, link
from kernmill.emulator.code_object import CodeObject
from kernmill.emulator.errors import (
    CodeObjectError,
    EmulatorError,
    KernelFaultError,
    UnsupportedError,
)
from kernmill.emulator.hazards import RULES
from kernmill.emulator.program import Program
from needs import needs_zig
from support import CHECKOUT

pytestmark = needs_zig

SCALE = "v_lshlrev_b32 v1, 2, v0\n"
LOAD, WAIT = "global_load_dword v2, v1, s[4:5]\n", "s_waitcnt vmcnt(0) lgkmcnt(0)\n"
STORE = "global_store_dword v1, v2, s[6:7]\n"
BUFFER = "s_mov_b32 s8, s4\ns_mov_b32 s9, s5\ns_mov_b32 s10, {}\ns_mov_b32 s11, 0x20000\n"
MFMA = "v_mfma_f32_32x32x8f16 a[0:15], v[2:3], v[4:5], a[0:15]\n"
UNUSED = "dst_unused:UNUSED_{} src0_sel:BYTE_3"
OTHERS = "v_xor_b32 v3, 256, v1\n"  # the place of the same lane in the other wave
SWAP = f"{SCALE}ds_write_b32 v1, v0\n{WAIT}[|s_barrier]\n{OTHERS}"


def run(body, architecture="gfx90a", threads=128, groups=1, **declared):
    program = link(kernel_text(body, architecture, **declared), architecture)
    given, out = np.arange(128, dtype="u4"), np.zeros(128, "u4")
    given.flags.writeable = False
    launch(program, "k", groups, threads, given, out)
    return out


# [wrong|right] is where the twins differ, and ! marks the line to blame. Then the wave and lane.
FAULTS = [
    (f"{SCALE}!{LOAD[:-1]} offset:[8|0]", "at byte 512, past the end of argument 0", 1, 62),
    (f"{SCALE}!{STORE[:-1]} offset:[-4|0]", "starting 4 before the start of argument 1", 0, 0),
    (f"{SCALE}!global_store_dword v1, v0, s[[4:5|6:7]]", "which it may only read", 0, 0),
    (f"{SCALE}s_mov_b32 s5, [0x7f|s5]\n!{LOAD}", "in no tensor", 0, 0),
    ("!s_load_dword s8, s[4:5], [512|508]", "past the end of argument 0", 0, 0),
    (
        f"{SCALE}{BUFFER.format('[600|512]')}!buffer_load_dword v2, v1, s[8:11], 0 offen offset:4",
        "past the end of argument 0",
        1,
        63,
    ),
    (f"{SCALE}!ds_write_b32 v1, v0 offset:[4|0]", "LDS address 512, but .* has 512 bytes", 1, 63),
    ("v_mov_b32 v1, [-4|4]\n!ds_read_b32 v2, v1", "LDS address 4,294,967,292", 0, 0),
    (f"{SCALE}{LOAD}[|{WAIT}]!{STORE}", r"reads v2 before `global_load.*vmcnt\(0\)", 0, 0),
    (f"{SCALE}{LOAD}[|{WAIT}]!v_mov_b32 v2, 0", "overwrites v2", 0, 0),
    (
        f"{SCALE}{LOAD}{LOAD.replace('v2', 'v3')}s_waitcnt vmcnt([2|1])\n!v_mov_b32 v4, v2",
        r"takes s_waitcnt vmcnt\(1\)",
        0,
        0,
    ),
    (f"{SCALE}ds_read_b32 v2, v1\ns_waitcnt [vmcnt|lgkmcnt](0)\n!{STORE}", r"lgkmcnt\(0\)", 0, 0),
    (
        "s_load_dword s8, s[4:5], 0\ns_load_dword s9, s[4:5], 4\ns_waitcnt lgkmcnt([1|0])\n"
        "!s_mov_b32 s10, s8",
        "reads s8 before",
        0,
        0,
    ),
    (f"{SWAP}!ds_read_b32 v2, v3", "reads LDS address 256, which wave 1 wrote", 0, 0),
    (f"{SWAP}!ds_write_b32 v3, v0", "writes LDS address 256, which wave 1 wrote", 0, 0),
    (
        f"{SCALE}{OTHERS}ds_read_b32 v2, v3\n{WAIT}[|s_barrier]\n!ds_write_b32 v1, v0",
        "writes LDS address 0, which wave 1 read",
        0,
        0,
    ),
    (
        "v_and_b32 v1, 63, v0\n!ds_write_b8 v1, [v0|v1]",
        "writes LDS address 0, which wave 1 wrote",
        0,
        0,
    ),
    (
        f"v_mov_b32 v1, 0\nds_add_u32 v1, v0\n{WAIT}[|s_barrier]\n!ds_read_b32 v2, v1",
        "which wave 1 updated atomically",
        0,
        0,
    ),
    (
        f"{SCALE}ds_write_b32 v1, v0\n[|{WAIT}]s_barrier\n{OTHERS}!ds_read_b32 v2, v3",
        "wave 1 wrote with no s_waitcnt lgkmcnt and s_barrier",
        0,
        0,
    ),
    (
        f"{SCALE}v_xor_b32 v3, 256, v1\nds_read_b32 v2, v3\nds_swizzle_b32 v4, v0\n"
        "s_waitcnt lgkmcnt([2|1])\ns_barrier\n!ds_write_b32 v1, v0",
        "wave 1 read with no s_waitcnt",
        0,
        0,
    ),
    (
        "v_mov_b32 v2, s4\nv_mov_b32 v3, s5\nflat_load_dword v4, v[2:3]\n"
        "flat_load_dword v5, v[2:3]\ns_waitcnt [vmcnt(1) lgkmcnt(1)|0]\n!v_mov_b32 v1, v4",
        r"before `flat_load_dword v4.*vmcnt\(0\)",
        0,
        0,
    ),
    (
        f"{BUFFER.format(4)}s_and_b32 s11, s11, [0|-1]\n!buffer_load_dword v2, off, s[8:11], 0",
        "whose data format is 0",
        0,
        0,
    ),
    (
        "v_mfma_f64_4x4x4f64 v[2:3], v[4:5], v[4:5], v[2:3]\ns_nop [0|1]\n"
        "!v_fma_f64 v[6:7], v[8:9], v[8:9], v[8:9]",
        "1 wait states after `v_mfma_f64.* needs 2",
        0,
        0,
    ),
    ("!v_mov_b32 v[32|31], 0", "uses v32, but the kernel declares 32 vector registers", 0, 0),
    ("!s_mov_b32 s[40|31], 0", "uses s40, but the kernel declares 36 scalar", 0, 0),
    ("!v_accvgpr_write_b32 a[16|15], 0", "uses a16, but the kernel declares 16 accum", 0, 0),
    (f"{MFMA}s_nop 15\ns_nop [1|2]\n!v_accvgpr_read_b32 v1, a3", "18 wait .* needs 19", 0, 0),
    (f"v_mov_b32 v4, 0\ns_nop [0|1]\n!{MFMA}", "1 wait states after `v_mov.* needs 2", 0, 0),
    ("v_mov_b32 v1, 0\ns_nop [0|1]\n!v_mov_b32 v2, v1 row_mirror", "needs 2", 0, 0),
    (
        "v_cmp_gt_u32 vcc, 70, v0\ns_mov_b64 exec, vcc\nagain: v_add_u32 v0, [0|1], v0\n"
        "v_cmpx_ne_u32 vcc, 69, v0\ns_and_b64 vcc, exec, exec\n"
        "v_cmp_gt_u32 vcc, 70, v0\n!s_cbranch_vccnz again",
        "is in a loop that never ends",
        0,
        0,
    ),
    ("s_cmp_eq_u32 0, [0|1]\ns_cbranch_scc0 1\n!s_trap 2", "traps", 0, 0),
]


def twins(body):
    return [re.sub(r"\[([^][]*)\|([^][]*)\]", rf"\{side}", body) for side in (1, 2)]


@pytest.mark.slow
@pytest.mark.parametrize(("body", "cause", "wave", "lane"), FAULTS, ids=[f[1] for f in FAULTS])
def test_a_fault_is_named_with_its_place(body, cause, wave, lane):
    wrong, right = twins(body)
    run(right.replace("!", ""), lds=512, agprs=16)
    with pytest.raises(KernelFaultError, match=cause) as caught:
        run(wrong.replace("!", ""), lds=512, agprs=16)
    before, after = wrong.strip().split("!")
    place = caught.value.place
    assert place.line == f"kernel.s:{5 + before.count(chr(10))}"
    assert place.instruction.startswith(after.split()[0])
    assert (place.wave, place.lane) == (wave, lane)
    assert f"in lane {lane} of wave {wave} of workgroup (0, 0, 0)" in str(caught.value)


@pytest.mark.parametrize(
    ("first", "then", "states"),
    [
        ("v_cmp_gt_u32 s[8:9], 60, v0", "v_cndmask_b32 v2, 0, 1, s[8:9]", (0, 0, 2)),
        ("v_cmp_gt_u32 vcc, 70, v0", "v_cndmask_b32 v2, 0, v0, vcc", (0, 0, 2)),
        ("v_add_co_u32 v2, vcc, 1, v0", "v_addc_co_u32 v3, vcc, 0, v0, vcc", (0, 0, 0)),
        ("v_sub_co_u32 v2, s[8:9], 1, v0", "v_subb_co_u32 v3, vcc, 0, v0, s[8:9]", (0, 0, 0)),
        ("v_add_co_u32 v2, s[8:9], 1, v0", "v_add_u32 v3, s8, v0", (0, 0, 2)),
        ("global_store_dwordx4 v1, v[4:7], s[6:7]", "v_mov_b32 v7, 0", (1, 1, 2)),
        ("global_store_dwordx2 v1, v[4:5], s[6:7]", "v_mov_b32 v5, 0", (0, 0, 0)),
    ],
)
def test_hazards_that_differ_between_gpus(first, then, states):
    for architecture, needed in zip(ARCHITECTURES, states, strict=True):
        body = f"v_mov_b32 v1, 0\n{first}\n{{}}{then}"
        run(body.format("s_nop 0\n" * needed), architecture)
        if needed:
            with pytest.raises(KernelFaultError, match=f"needs {needed}"):
                run(body.format("s_nop 0\n" * (needed - 1)), architecture)


SMALL_MFMA = "v_mfma_f32_16x16x4f32 a[0:3], v2, v3, a[0:3]"
BREAKS_ONE_RULE = {
    "accvgpr-read-to-memory": ("gfx908", "v_accvgpr_read_b32 v2, a0\nds_write_b32 v0, v2"),
    "accvgpr-write-to-use": ("gfx908", "v_accvgpr_write_b32 a0, 0\nv_accvgpr_read_b32 v2, a0"),
    "cmpx-to-mfma": ("gfx90a", f"v_cmpx_le_u32 vcc, 0, v0\ns_mov_b64 exec, -1\n{SMALL_MFMA}"),
    "dot-to-use": ("gfx90a", "v_dot4_i32_i8 v2, v0, v0, 0\nv_mov_b32 v3, v2"),
    "mfma-to-mfma": ("gfx90a", f"{SMALL_MFMA}\n{SMALL_MFMA.replace('v2', 'a0')}"),
    "mfma-to-use": ("gfx908", f"{SMALL_MFMA}\nv_accvgpr_read_b32 v2, a0"),
    "store-to-overwrite": ("gfx90a", "global_store_dwordx4 v0, v[4:7], s[6:7]\nv_mov_b32 v7, 0"),
    "valu-to-cndmask": ("gfx942", "v_cmp_gt_u32 vcc, 7, v0\nv_cndmask_b32 v2, 0, v0, vcc"),
    "valu-to-div-fmas": ("gfx90a", "v_cmp_gt_u32 vcc, 7, v0\nv_div_fmas_f32 v2, v0, v0, v0"),
    "valu-to-dpp": ("gfx90a", "v_mov_b32 v1, 0\nv_mov_b32 v2, v1 row_mirror"),
    "valu-to-lane-select": ("gfx90a", "v_readfirstlane_b32 s8, v0\nv_readlane_b32 s9, v0, s8"),
    "valu-to-mfma": ("gfx90a", f"v_mov_b32 v2, 0\n{SMALL_MFMA}"),
    "valu-to-valu": ("gfx942", "v_readfirstlane_b32 s8, v0\nv_mov_b32 v2, s8"),
    "valu-to-vmem": (
        "gfx90a",
        "v_readlane_b32 s12, v0, 0\n"
        + BUFFER.format(4)
        + "buffer_load_dword v2, off, s[8:11], s12",
    ),
}


@pytest.mark.parametrize("rule", sorted({*RULES, *BREAKS_ONE_RULE}))
def test_a_hazard_is_waived_by_its_own_name_only(rule):
    architecture, body = BREAKS_ONE_RULE[rule]
    text = kernel_text(body, architecture, lds=64, agprs=4)
    content, tensors = link(text, architecture).code.content, (np.zeros(8), np.zeros(8))
    others = [*RULES]
    others.remove(rule)
    with pytest.raises(KernelFaultError, match=f"by the rule {rule};"):
        launch(Program(content, others), "k", 1, 1, *tensors)
    assert launch(Program(content, [rule]), "k", 1, 1, *tensors) == 4 + body.count("\n")


def test_the_workgroup_is_named():
    body = f"s_cmp_eq_u32 s2, 150\ns_cselect_b32 s8, 4, 0\n{SCALE}v_add_u32 v1, s8, v1\n{LOAD}"
    with pytest.raises(KernelFaultError, match=r"lane 63 of wave 1 of workgroup \(150, 0, 0\)"):
        run(body, groups=200)


def test_a_long_loop_is_told_from_an_endless_one():
    body = "s_mov_b32 s8, 30000\nagain: s_sub_u32 s8, s8, 1\ns_cbranch_scc0 again"
    program, tensors = link(kernel_text(body, "gfx942"), "gfx942"), (np.zeros(1), np.zeros(1))
    assert launch(program, "k", 1, 64, *tensors) == 60006
    with pytest.raises(KernelFaultError, match="still in a loop after 9,000 instructions"):
        launch(program, "k", 1, 64, *tensors, limit=9000)


@pytest.mark.slow
@pytest.mark.parametrize(("groups", "outcome"), [(150, None), (149, "never ends")])
def test_workgroups_may_wait_for_later_ones(groups, outcome):
    body = f"""v_mov_b32 v1, 0\nv_mov_b32 v2, 1\nglobal_atomic_add v1, v2, s[6:7]
        again: global_load_dword v2, v1, s[6:7] glc\n{WAIT}v_cmp_gt_u32 vcc, 150 * 128, v2
        s_cbranch_vccnz again"""
    with pytest.raises(KernelFaultError, match=outcome) if outcome else contextlib.nullcontext():
        assert run(body, groups=groups)[0] == 150 * 128


def test_a_wide_scalar_load_gets_no_zeros_from_past_a_tensor():
    body = "s_load_dwordx4 s[8:11], s[4:5], 0\ns_waitcnt 0\nv_mov_b32 v2, s11\n" + SCALE + STORE
    given, out = np.zeros(1000, "u4"), np.zeros(1, "u4")
    given = given[-given.ctypes.data % 16 // 4 :][:3]
    launch(link(kernel_text(body, "gfx942"), "gfx942"), "k", 1, 1, given, out)
    assert out[0] == 0xFFFFFFFF


def test_running_off_the_end():
    program = link(kernel_text("", "gfx942").replace("s_endpgm", ""), "gfx942")
    with pytest.raises(KernelFaultError, match="s_endpgm may be missing"):
        launch(program, "k", 1, 64, np.zeros(1), np.zeros(1))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (
            "v_cubeid_f32 v1, v0, v0, v0",
            "`v_cubeid_f32` is an instruction that the emulator does not",
        ),
        ("s_setreg_imm32_b32 hwreg(HW_REG_TRAPSTS), 3", "sets a hardware register that"),
        ("ds_swizzle_b32 v1, v0 offset:0xe000", "a pattern that the emulator does not know"),
    ],
)
def test_what_the_emulator_lacks_is_no_pass_and_no_fault(body, cause):
    with pytest.raises(UnsupportedError, match=cause) as caught:
        run(body)
    assert caught.value.place.line == "kernel.s:5"


def test_a_wave_that_has_ended_holds_up_no_barrier():
    body = "v_cmp_gt_u32 vcc, 64, v0\ns_cbranch_vccnz 1\ns_endpgm\ns_barrier\n"
    assert run(f"{body}{SCALE}v_mov_b32 v2, 7\n{STORE}", groups=3).tolist() == [7] * 64 + [0] * 64


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_buffer_is_checked_word_by_word_with_its_scalar_offset(architecture):
    body = f"""v_lshlrev_b32 v1, 4, v0\n{BUFFER.format(64)}
        buffer_load_dwordx4 v[4:7], v1, s[8:11], 40 offen\n{WAIT}
        global_store_dwordx4 v1, v[4:7], s[6:7]"""
    assert run(body, architecture, 32).tolist() == [10, 11, 12, 13, 14, 15] + [0] * 122


@pytest.mark.parametrize(
    ("lane", "immediate", "scalar", "wanted"),
    [
        (4, 4, 500, 127),
        (4, 4, 504, 0),
        (0, 0, 516, 0),  # the scalar offset alone is past the end
        (-4, 12, 8, 4),  # the lane's and the instruction's offsets wrap
        (-4, 0, 12, 0),  # the scalar offset does not
        (12, 0, -4, 0),
        (0x80000000, 4, 0x80000000, 0),
    ],
)
def test_how_a_buffers_offsets_add_up(lane, immediate, scalar, wanted):
    body = f"""{SCALE}{BUFFER.format(512)}v_mov_b32 v3, {lane}\ns_mov_b32 s12, {scalar}
        buffer_load_dword v2, v3, s[8:11], s12 offen offset:{immediate}\n{WAIT}{STORE}"""
    assert set(run(body)) == {wanted}


def test_a_buffer_with_a_stride_counts_records():
    body = f"""{SCALE}{BUFFER.format(5)}s_or_b32 s9, s9, 12 << 16
        buffer_load_dword v2, v0, s[8:11], 0 idxen offset:4\n{WAIT}{STORE}"""
    assert run(body).tolist() == [1, 4, 7, 10, 13] + [0] * 123


def test_a_store_out_of_a_buffers_range_is_dropped():
    body = f"""{SCALE}s_mov_b64 s[4:5], s[6:7]\n{BUFFER.format(20)}
        buffer_store_dword v0, v1, s[8:11], 8 offen"""
    assert run(body).tolist() == [0, 0, 0, 1, 2] + [0] * 123


@pytest.mark.parametrize(
    ("text", "wanted", "declared"),
    [
        ("v_mov_b32 v2, v9", 0xFFFFFFFF, {}),
        ("v_mul_f32 v2, 1.0, v3", 0x80001234, {}),
        ("v_mul_f32 v2, 1.0, v3", 0x80000000, {"float_denorm_mode_32": 0}),
        ("v_add_f32 v2, 1.0, 1.0 mul:4", 0x41000000, {"float_denorm_mode_32": 0, "ieee_mode": 0}),
        (f"v_mov_b32_sdwa v2, sext(v3) dst_sel:WORD_1 {UNUSED.format('PRESERVE')}", 0xFF80AAAA, {}),
        (f"v_mov_b32_sdwa v2, v3 dst_sel:BYTE_1 {UNUSED.format('SEXT')}", 0xFFFF8000, {}),
        ("v_add_f32 v2, 1.0, 1.0 mul:4", 0x40000000, {"float_denorm_mode_32": 0}),
        ("v_cvt_f16_f32 v2, 1e9", 0x7BFF, {"fp16_overflow": 1}),
        ("v_cvt_f16_f32 v2, 1e9", 0x7C00, {}),
        ("s_load_dwordx2 s[8:9], s[0:1], 12\ns_waitcnt 0\nv_mov_b32 v2, s9", 0xFFFFFFFF, {}),
        ("v_add_u16 v2, 1, v3", 0x1235, {}),
        ("v_mad_u16 v2, v3, 1, 1 op_sel:[1,0,0,1]", 0x8001AAAA, {}),
        ("s_mov_b32 s9, 0x0b0c0d04\nv_perm_b32 v2, v3, 0, s9", 0xFF00FF34, {}),
        ("v_swap_b32 v2, v3\nv_sub_u32 v2, v2, v3", 0xD555678A, {}),
        ("v_mov_b32 v4, 20\nglobal_load_short_d16_hi v2, v4, s[4:5]", 0x00050000, {}),
        ("s_bfe_i64 s[8:9], -16, 0x80002\nv_mov_b32 v2, s9", 0xFFFFFFFF, {}),
        ("s_mov_b64 s[8:9], 0x80000000\ns_flbit_i32_b64 s8, s[8:9]\nv_mov_b32 v2, s8", 32, {}),
    ],
)  # fmt: skip
def test_single_instructions(text, wanted, declared):
    start = f"{SCALE}v_mov_b32 v2, 0xaaaaaaaa\nv_mov_b32 v3, 0x80001234\n"
    assert set(run(f"{start}{text}\n{WAIT}{STORE}", **declared)) == {wanted}


def test_a_launch_that_the_kernel_does_not_take():
    program = link(kernel_text("", "gfx942", lds=65000), "gfx942")
    both = np.zeros(1), np.zeros(1)
    with pytest.raises(CodeObjectError, match="no kernel j; it has k"):
        launch(program, "j", 1, 64, *both)
    with pytest.raises(CodeObjectError, match=r"arguments of \[8, 8\] bytes, not \[8, 4\]"):
        launch(program, "k", 1, 64, both[0], np.int32(0))
    with pytest.raises(CodeObjectError, match="1 to 1024 threads"):
        launch(program, "k", 1, 1025, *both)
    with pytest.raises(CodeObjectError, match="66,000 bytes of LDS"):
        launch(program, "k", 1, 64, *both, shared=1000)


@pytest.mark.slow
def test_damaged_code_objects_raise_only_the_emulators_errors():
    text = kernel_text(f"{SCALE}{LOAD}{WAIT}{STORE}", "gfx942")
    content, rng = link(text, "gfx942").code.content, np.random.default_rng(0)
    with pytest.raises(CodeObjectError, match="not an ELF file"):
        CodeObject(b"text")
    used, outcomes = np.flatnonzero(np.frombuffer(content, "u1")), set()
    for _ in range(1500 * ROUNDS):
        damaged = np.frombuffer(content, "u1").copy()
        damaged[rng.choice(used, 2)] = rng.integers(0, 256, 2)
        try:
            launch(Program(damaged.tobytes()), "k", 1, 64, np.zeros(64), np.zeros(64), limit=100)
        except EmulatorError as error:
            outcomes.add(type(error))
    assert outcomes == {CodeObjectError, KernelFaultError, UnsupportedError}


def test_the_guides_python_example(tmp_path):
    pages = "".join(path.read_text() for path in (CHECKOUT / "docs").rglob("*.md"))
    (example,) = (b for b in re.findall(r"(?s)```python\n(.*?)```", pages) if ".emulator." in b)
    body = f"{SCALE}{LOAD}{WAIT}v_add_f32 v2, v2, v2\n{STORE}"
    text = re.sub(r"\bk\b", "double_lanes", kernel_text(body, "gfx90a", pointers=3))
    (tmp_path / "kernel.hsaco").write_bytes(link(text, "gfx90a").code.content)
    script = f"{example}assert (out[:256] == 2).all()"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
