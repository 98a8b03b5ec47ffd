"""The backend amdgcn on the GPUs that have no accumulation registers."""

import pytest

from needs import needs_zig

pytestmark = needs_zig

CONFIG = """
inputs: {x: "float32[n]"}
outputs: {out: "float32[n]"}
reference: double.py:double
implementations:
  lanes:
    backend: amdgcn
    source: double.s.j2
    targets: TARGET
    guard: n < 2 ** 30
    grid: cdiv(n, 256)
    block: 256
"""
SOURCE = """{{ signature }}
    s_load_dwordx4 s[8:11], s[0:1], {{ offsets.x }}
    s_load_dword s6, s[0:1], {{ offsets.n }}
    v_lshl_add_u32 v0, s2, 8, v0
    s_waitcnt lgkmcnt(0)
    v_cmp_gt_u32 MASK, s6, v0
    s_mov_EXEC, MASK
    v_lshlrev_b32 v0, 2, v0
    global_load_dword v1, v0, s[8:9]
    s_waitcnt vmcnt(0)
    v_add_f32 v1, v1, v1
    global_store_dword v0, v1, s[10:11]
    s_endpgm
{{ descriptor(DECLARED) }}
"""


def write(project, target, declared, lanes=64):
    mask, whole_exec = ("vcc", "b64 exec") if lanes == 64 else ("vcc_lo", "b32 exec_lo")
    source = SOURCE.replace("MASK", mask).replace("EXEC", whole_exec)
    project.write("configs/double.yaml", CONFIG.replace("TARGET", target))
    project.write("kernels/double.py", "def double(x):\n    return 2 * x\n")
    project.write("kernels/double.s.j2", source.replace("DECLARED", declared))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "lanes", "declared", "occupancy"),
    [
        ("gfx906", 64, "vgprs=84, sgprs=12", 3),
        ("gfx1030", 32, "vgprs=72, sgprs=106", 12),
        ("gfx1030", 32, "vgprs=8, sgprs=12, lds=40000", 6),
        ("gfx1030", 32, "vgprs=8, sgprs=12, lds=40000, workgroup_processor_mode=0", 4),
        ("gfx1030", 64, "vgprs=100, sgprs=12, wavefront_size32=0", 4),
    ],
)
def test_a_kernel_is_emulated_and_has_its_occupancy(project, target, lanes, declared, occupancy):
    write(project, target, declared, lanes)
    project.run("require=emulated")
    (row,) = project.report()
    assert (row["target"], row["status"], row["evidence"]) == (target, "ok", "emulated")
    assert row["resources"][0]["occupancy"] == occupancy


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "lanes", "lacking"),
    [
        ("gfx906", 64, "v_mfma_f32_4x4x1f32 a[0:3], v0, v0, a[0:3]"),
        ("gfx1030", 32, "v_mac_f32 v1, v1, v1"),
    ],
)
def test_what_a_target_lacks_is_refused(project, target, lanes, lacking):
    write(project, target, "vgprs=4, sgprs=12", lanes)
    project.edit("kernels/double.s.j2", "v_add_f32 v1, v1, v1", lacking)
    assert "double.s.j2:11:5: error: instruction not supported on this GPU" in project.fail()
    write(project, target, "vgprs=4, sgprs=12, agprs=4", lanes)
    assert f"agprs must be 0, since {target} has none" in project.fail()
