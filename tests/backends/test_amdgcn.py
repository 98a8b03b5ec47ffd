"""The backend amdgcn, and AMD variants of Triton, through whole builds."""

import json
import os

import pytest

import kernmill
from amd import ZIG
from amd_samples import SAMPLES, take
from kernmill.emulator.hazards import RULES
from kernmill.report.page import write_page
from needs import needs_triton, needs_zig
from support import tree
from temp_project import DOUBLE_TRITON

pytestmark = needs_zig

SAXPY, MATMUL = "kernels/saxpy.s.j2", "kernels/matmul.s"


def only_row(project):
    (row,) = project.report()
    return row


@pytest.mark.slow
def test_templates_and_files_are_built_and_emulated(project):
    project.copy_in(SAMPLES)
    (project / "configs/softmax.yaml").unlink()
    project.run("require=emulated")
    rows = project.report()
    assert {(row["status"], row["evidence"]) for row in rows} == {("ok", "emulated")}
    assert {row["target"] for row in rows} == {"gfx908", "gfx90a", "gfx942"}
    (row,) = project.report("matmul")
    assert [os.path.basename(f) for f in row["files"]] == ["matmul.s", "kernel.hsaco", "kernel.o"]
    figures = {"vgprs": 12, "agprs": 4, "sgprs": 18, "spilled": 0, "stack": 0, "shared": 0}
    assert row["resources"] == [figures | {"occupancy": 8}]
    assert {path.suffix for path in (project / "generated/bundle").glob("*/*")} == {".hsaco"}
    shown = project.run("show", "total/atomic", "as=asm")
    assert "global_atomic_add" in shown and shown.count("; " + "  occupancy:     8 waves") == 2
    assert "12 VGPRs, 4 AGPRs" in project.run("show", "matmul/mfma")


@pytest.mark.slow
def test_includes_are_tracked_and_comments_cost_no_verification(project, tmp_path):
    take(project, "total").run()
    before = tree(project / "generated/bundle")
    project.edit("kernels/buffers.inc", "; Turns", "; a remark\n; Turns")
    assert project.work() == (1, 0)
    assert tree(project / "generated/bundle") == before
    # One that is found earlier appears, by way of another.
    project.write("kernels/buffers.inc", '.if 0\n.include "absent"\n.endif\n.include "deep/a.inc"')
    project.write("kernels/deep/a.inc", '; .include "a.inc"\n.include "b.inc" ; beside this\n')
    project.write("kernels/b.inc", (SAMPLES / "kernels/buffers.inc").read_text())
    assert project.work() == (1, 0)
    assert project.work() == (0, 0)
    project.write("kernels/deep/b.inc", "\n\ns_nonsense\n")
    assert "kernels/deep/b.inc:3:1: error: invalid instruction" in project.fail()
    project.write("kernels/deep/b.inc", (SAMPLES / "kernels/buffers.inc").read_text())
    project.edit_unseen("kernels/deep/b.inc", "+ 2], \\element_bytes", "+ 2], 0x000000000040")
    assert "past the end of x" in project.fail()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "cause", "line"),
    [
        ("v_cmpx_gt_i32", "v_cmpx_ge_i32", "past the end of x, which has 4", 10),
        ("    s_waitcnt vmcnt(0)", "    s_waitcnt vmcnt(1)", "reads v2 before", 13),
        ("v0, v2, s[12:13]", "v0, v2, s[8:9]", "of x, which it may only read", 14),
        ("vgprs=3", "vgprs=2", "uses v2, but the kernel declares 2 vector", 11),
        ("sgprs=14", "sgprs=13", "uses s13, but the kernel declares 13 scalar", 4),
        ("    s_endpgm", "spin: s_branch spin", "never ends", 15),
    ],
)
def test_a_fault_names_the_templates_line(project, old, new, cause, line):
    take(project, "saxpy").edit(SAXPY, old, new)
    output = project.fail()
    assert cause in output and f"at {SAXPY}:{line}, in lane " in output
    assert (only_row(project)["status"], only_row(project)["evidence"]) == ("failed", "emulated")


@pytest.mark.slow
def test_a_fault_in_an_included_file_and_its_replay(project):
    take(project, "saxpy").edit(SAXPY, "    s_endpgm", '.include "end.inc"\n    v_mov_b32 v9, 0')
    project.write("kernels/end.inc", "# *.s /* and .include\nv_mov_b32 v7, 0")
    assert "at kernels/end.inc:2, in lane 0 of wave 0" in project.fail()
    project.write("kernels/end.inc", "; the end\n")
    assert f"at {SAXPY}:16," in project.fail()
    assert "/saxpy.s:27," in project.fail("replay", "saxpy/lanes", "case=0")


@pytest.mark.slow
def test_a_wrong_result_and_missing_wait_states_fail(project):
    take(project, "matmul").edit(MATMUL, "s_nop 4", "s_nop 3")
    assert "comes 10 wait states after `v_mfma_f32_16x16x16f16 a[0:3]" in project.fail()
    take(project, "matmul").edit(MATMUL, "v[6:7], v[8:9], a", "v[8:9], v[6:7], a")
    assert "elements of out are wrong" in project.fail()


@pytest.mark.slow
def test_a_waived_hazard_passes_only_while_it_is_waived_and_is_reported(project):
    def waive(rules):
        take(project, "saxpy").edit(SAXPY, "    v_fmac", f"{selection}    v_fmac")
        project.edit("configs/saxpy.yaml", "    guard:", f"    waive_hazards: {rules}\n    guard:")

    def shipped_binary():
        manifest = json.loads((project / "generated/bundle/manifest.json").read_text())
        return manifest["kernels"]["saxpy"]["variants"][0]["binary"]

    selection = "    v_cmp_le_u32 vcc, 0, v0\n    v_cndmask_b32 v1, 0, v1, vcc\n"
    waive("valu-to-cndmask")
    note = "the config waives the hazard rules: valu-to-cndmask"
    assert note in project.run("require=emulated")
    assert (only_row(project)["waived"], only_row(project)["note"]) == (["valu-to-cndmask"], note)
    assert shipped_binary()["waived"] == ["valu-to-cndmask"]
    assert note in (project / write_page(str(project.root))).read_text()
    waive("[valu-to-valu, valu-to-cndmask]")
    assert project.work() == (0, 1)
    for rules in ("valu-to-valu", "[]"):
        waive(rules)
        assert "needs 2 for vcc_lo by the rule valu-to-cndmask" in project.fail()
    take(project, "saxpy").run()
    assert not {"waived", "note"} & {*only_row(project), *shipped_binary()}


def test_an_unknown_hazard_rule_is_an_error_that_lists_the_rules(project):
    waiver = "    waive_hazards: [cmpx-to-mfma, all]\n    guard:"
    take(project, "saxpy").edit("configs/saxpy.yaml", "    guard:", waiver)
    output = project.fail()
    assert "saxpy.yaml:15" in output
    assert f"there is no hazard rule all; the rules are {', '.join(RULES)}" in output


def test_an_unknown_instruction_is_no_pass_even_where_no_case_reaches_it(project):
    take(project, "saxpy").edit(
        SAXPY, "    s_endpgm", "s_cmp_eq_u32 0, 0\ns_cbranch_scc1 2\nUNKNOWN\ns_endpgm"
    )
    project.edit(SAXPY, "UNKNOWN", "v_cubeid_f32 v1, v1, v1, v1")
    assert "the emulator does not know v_cubeid_f32" in project.run()
    assert (only_row(project)["status"], only_row(project)["evidence"]) == ("ok", "compiled")
    assert "v_cubeid_f32" in project.fail("require=emulated")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("configs/matmul.yaml", ", int32(k)]", "]", "lists 5 arguments, and it would get 4: a, b"),
        ("configs/matmul.yaml", "int32(k)]", "k]", "5 (depth) of gemm_nt has 4 bytes"),
        ("configs/matmul.yaml", "[a, b, out,", "[a, out, b,", "past the end of b, which has 512"),
        (
            MATMUL,
            "p_c,",
            "p_c, .actual_access: read_only,",
            "(p_c) of gemm_nt is declared read-only",
        ),
        ("configs/matmul.yaml", "[a, b, out,", "[a, b, m,", "is a pointer, and would get m"),
        ("configs/matmul.yaml", "block: 64", "block: 64\n    entry: gemm", "did you mean gemm_nt"),
        ("configs/matmul.yaml", "gfx90a", "gfx1100", "amdgcn cannot build for gfx1100"),
        (MATMUL, ".offset: 28", ".offset: 26", "overlap at offset 26"),
        (MATMUL, "segment_size: 32", "segment_size: 28", "take 32 bytes, but it reserves 28"),
        (MATMUL, "group_segment_fixed_size: 0", "group_segment_fixed_size: 8", ": 8, not 0"),
        (MATMUL, "segment_ptr 1", "segment_ptr 0", "lacks .amdhsa_user_sgpr_kernarg_segment_ptr"),
        (MATMUL, ".sgpr_count: 18", "", "each kernel needs .name, .symbol"),
        (MATMUL, ".globl gemm_nt", "", "gemm_nt.kd, which it lacks; is the kernel .globl?"),
        (MATMUL, ".set s_n, 10", "#define s_n 10", "matmul.s:3: no C preprocessor runs here"),
        (MATMUL, ".set s_n, 10", '.include "\\name"', "matmul.s:3: .include needs a literal file"),
        (MATMUL, ".set s_n, 10", '.include "no.inc"', "matmul.s:3:10: error: Could not find"),
        (MATMUL, "v_and_b32 v1", "v_an_b32 v1", "kernels/matmul.s:12:5: error: invalid instr"),
    ],
)
def test_what_does_not_fit_is_named(project, file, old, new, cause):
    take(project, "matmul").edit(file, old, new)
    assert cause in project.fail()


def test_an_output_may_be_marked_const_and_a_call_may_use_log2(project):
    take(project, "matmul").edit(MATMUL, "p_c,", "p_c, .is_const: true,")
    project.edit("configs/matmul.yaml", "int32(k)]", "int32(k >> log2(16) << log2(9))]")
    project.run("require=emulated")
    assert (only_row(project)["status"], only_row(project)["evidence"]) == ("ok", "emulated")


@pytest.mark.slow
def test_variants_past_the_limits_are_rejected(project):
    take(project, "saxpy").edit(SAXPY, "vgprs=3, sgprs=14", "vgprs=v, sgprs=s, agprs=acc, lds=lds")
    cases = {
        (256, 100, 14, 0, 20000): None,
        (256, 300, 14, 0, 0): "needs 300 VGPRs, and gfx942 has 256",
        (256, 4, 14, 260, 0): "needs 260 AGPRs, and gfx942 has 256",
        (256, 4, 110, 0, 0): "needs 110 SGPRs, and gfx942 has 102",
        (256, 4, 14, 0, 70000): "needs 70,000 bytes of LDS, and gfx942 has 65,536",
        (2048, 4, 14, 0, 0): "needs 2,048 threads in a block, and gfx942 has 1,024",
        (
            512,
            200,
            14,
            100,
            0,
        ): "needs 512 threads of 304 registers each, and gfx942 has room for 256",
    }
    names = "threads", "v", "s", "acc", "lds"
    listed = json.dumps([dict(zip(names, each, strict=True)) for each in cases])
    project.edit("configs/saxpy.yaml", "{threads: 256}", listed)
    project.run()
    rows = project.report()
    assert [row.get("reason") for row in rows] == list(cases.values())
    assert [row["status"] for row in rows] == ["ok"] + ["rejected"] * 6
    assert rows[0]["resources"][0]["occupancy"] == 3  # by its LDS; its registers allow 4


@pytest.mark.slow
def test_a_file_as_windows_or_a_browser_saves_it(project):
    take(project, "matmul").run()
    before, text = tree(project / "generated/bundle"), (project / MATMUL).read_text()
    (project / MATMUL).write_text(text.replace(" ", "\xa0").replace("\n", "\r\n"), "utf-8-sig")
    project.run()
    assert tree(project / "generated/bundle") == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "key", ["include: inc", "flags: -I kernels/inc", "flags: -Wa,-Ikernels/inc"]
)
def test_folders_to_include_from(project, key):
    take(project, "total").edit("configs/total.yaml", "    guard:", f"    {key}\n    guard:")
    (project / "kernels/inc").mkdir()
    (project / "kernels/buffers.inc").rename(project / "kernels/inc/buffers.inc")
    project.run("compile")


def test_a_file_for_another_gpu_is_rejected(project):
    take(project, "matmul").run("targets=gfx942")
    assert only_row(project)["reason"] == "is written for gfx90a, as its .amdgcn_target says"


@pytest.mark.slow
def test_a_plain_file_sees_tunables_and_may_work_out_its_counts(project):
    take(project, "matmul").edit(MATMUL, "next_free_sgpr 12", "next_free_sgpr 12 + spare")
    project.edit(MATMUL, ".set s_n, 10", ".set s_n, 10\n.set spare, 0")
    project.edit("configs/matmul.yaml", "block: 64", "block: 64\n    tunables: {spare: [1, 99]}")
    project.run()
    assert [row.get("reason") for row in project.report()] == [
        None,
        "needs more SGPRs than gfx90a has",
    ]


def test_a_block_that_depends_on_the_call_is_guarded(project):
    take(project, "saxpy").edit(
        "configs/saxpy.yaml", "block: threads", "block: n\n    shared: 4 * n"
    )
    project.edit("configs/saxpy.yaml", "cdiv(n, threads)", "1")
    project.run("require=emulated")
    manifest = json.loads((project / "generated/bundle/manifest.json").read_text())
    (variant,) = manifest["kernels"]["saxpy"]["variants"]
    assert variant["guards"][1:] == ["0 < n <= 1024", "0 <= (4 * n) <= 65536"]


@pytest.mark.slow
def test_gfx940_and_version_3_are_mapped_and_that_is_said_once(project):
    take(project, "matmul").edit("configs/matmul.yaml", "gfx90a", "gfx940")
    project.edit("configs/matmul.yaml", "block: 64", "block: 64\n    tunables: {unused: [1, 2]}")
    project.edit(MATMUL, '--gfx90a"', '--gfx940+sram-ecc"\n.amdhsa_code_object_version 3')
    project.edit(MATMUL, "[ 1, 2 ]", "[ 1, 0 ]")
    output = project.run("require=emulated")
    assert output.count("gfx942 stands for them") == output.count("built as version 5") == 1
    assert {row["target"] for row in project.report()} == {"gfx942"}
    (binary, *_) = (project / "generated/bundle").glob("*/*.hsaco")
    assert binary.read_bytes()[8] == 3  # ELF's ABI version, for code object version 5


def llvm_in(folder, before=""):
    folder.mkdir(parents=True)
    for name in ("clang", "ld.lld"):
        (folder / name).write_text(f'#!/bin/sh\n{before}\nexec "{ZIG}" {name} "$@"\n')
        (folder / name).chmod(0o755)
    return folder


@pytest.mark.slow
def test_rocm_comes_first_unless_it_does_not_know_the_target(project, tmp_path):
    refusal = 'case "$*" in *gfx942*) echo "error: invalid target ID"; exit 1;; esac'
    rocm = {"ROCM_PATH": str(llvm_in(tmp_path / "rocm/llvm/bin", refusal).parents[1])}
    take(project, "saxpy")
    rows = (
        project.run("doctor", "targets=gfx90a,gfx942", env=rocm).split("backend ")[1].splitlines()
    )
    assert "emulated" in rows[2] and "rocm/llvm/bin/clang" in rows[2]
    assert "emulated" in rows[3] and "rocm/llvm/bin/clang" not in rows[3]
    only = f"amd_llvm={tmp_path}/rocm/llvm"
    assert "does not build for gfx942: error: invalid target ID" in project.fail(only)
    assert "has no clang and ld.lld" in project.fail(f"amd_llvm={tmp_path}")
    folder = llvm_in(tmp_path / "other")
    project.run(f"amd_llvm={folder}")
    (folder / "ld.lld").write_text((folder / "ld.lld").read_text() + "# a new release\n")
    assert project.work(f"amd_llvm={folder}") == (1, 0)


def test_from_python(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNMILL_CACHE", str(tmp_path))
    lanes = {"backend": "amdgcn", "source": (SAMPLES / SAXPY).read_text(), "targets": "gfx90a"}
    lanes |= {"tunables": {"threads": 64}, "call": ["a", "int32(n)", "x", "y", "out"]}
    config = {
        "inputs": {"a": "float32", "x": "float32[n]", "y": "float32[n]"},
        "outputs": {"out": "float32[n]"},
        "reference": lambda a, x, y: a * x - y,
        "implementations": {"lanes": lanes | {"grid": "cdiv(n, 64)", "block": 64}},
    }
    with pytest.raises(kernmill.BuildFailedError, match="elements of out are wrong"):
        kernmill.build(config)


@needs_triton
class TestTriton:
    @pytest.mark.slow
    def test_its_binary_is_emulated_and_a_stray_store_fails_the_build(self, project):
        project.triton_kernel(targets="[gfx90a, gfx942]")
        project.run()
        assert {row["evidence"] for row in project.report()} == {"emulated"}
        assert project.report()[0]["resources"][0]["occupancy"] == 8
        # This far out, it would miss any red zone.
        stray = "    tl.store(out + n + 100000 + lanes, 0.0, mask=lanes == 70)\n"
        project.triton_kernel(DOUBLE_TRITON + stray, targets="gfx942")
        output = project.fail()
        assert "past the end of out" in output
        assert "at kernels/double/block.py:9, in lane 6 of wave 1" in output

    @pytest.mark.slow
    def test_an_unknown_instruction_leaves_it_to_the_interpreter(self, project):
        text = DOUBLE_TRITON + "    if n < 0:\n        tl.device_print('n', n)\n"
        project.triton_kernel(text, targets="gfx942")
        project.run()
        for row in project.report():
            assert row["evidence"] == "interpreted"
            assert row["note"].startswith("the emulator does not know s_sendmsg")

    @pytest.mark.slow
    def test_a_fixed_grid_leaves_room_for_larger_cases(self, project):
        project.triton_kernel(DOUBLE_TRITON.replace("tl.program_id(0) * BLOCK + ", ""), "gfx942")
        project.edit("configs/double.yaml", "[cdiv(n, BLOCK)]", "304")
        assert "elements of out are wrong" in project.fail()

    @pytest.mark.slow
    def test_other_amd_gpus_are_interpreted(self, project):
        project.triton_kernel(targets="gfx1100")
        project.run()
        assert {row["evidence"] for row in project.report()} == {"interpreted"}
