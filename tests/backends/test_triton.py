import importlib.util
import re

import numpy as np
import pytest

from library_kernels import untuned_matmul
from needs import needs_triton
from support import CHECKOUT, NO_GPU, tree
from temp_project import DOUBLE_TRITON, Project

pytestmark = needs_triton


@pytest.fixture(autouse=True)
def without_a_gpu(project):
    project.env |= NO_GPU


def shipped(project, kernel):
    return {variant["id"]: variant for variant in project.shipped(kernel)}


@pytest.mark.slow
def test_both_vendors_with_and_without_hints(project, tmp_path):
    project.triton_kernel(targets="[sm_90, gfx942]", tunables="{BLOCK: 1024, num_warps: 2}")
    project.run()
    for row in project.report():
        evidence = "emulated" if row["target"] == "gfx942" else "interpreted"
        assert (row["status"], row["evidence"]) == ("ok", evidence)
        suffixes = {"sm_90": {"py", "cubin", "ptx"}, "gfx942": {"py", "hsaco", "s"}}[row["target"]]
        assert {name.rpartition(".")[2] for name in row["files"]} == suffixes
    variants, name = shipped(project, "double"), "main-BLOCK1024-warps2-sm_90"
    assert list(variants).index(name) < list(variants).index(f"{name}-unhinted")
    assert {"aligned(x, 16)", "n % 4 == 0"} <= set(variants[name]["guards"])
    limits = ["numel(x) < 127 * 2 ** 24", "numel(out) < 127 * 2 ** 24"]
    assert variants[f"{name}-unhinted"]["guards"] == limits
    hinted, fallback = (
        (project / f"generated/double/{name}{end}/kernel.ptx").read_text()
        for end in ("", "-unhinted")
    )
    assert "ld.global.v4" in hinted
    assert "ld.global.v4" not in fallback
    (launch,) = variants[name]["launches"]
    assert launch["block"] == ["64"]
    assert 3 + len(launch["scratch"]) == len(re.findall(r"^\s*\.param ", hinted, re.MULTILINE))
    assert variants[name.replace("sm_90", "gfx942")]["launches"][0]["block"] == ["128"]
    with pytest.raises(ValueError, match=r"no variant runs on this cpu.*sm_90a"):
        project.load().double(np.ones(4, np.float32))

    elsewhere = Project(tmp_path / "far" / "away", tmp_path / "other store")
    for folder in ("configs", "kernels"):
        for path, content in tree(project / folder).items():
            elsewhere.write(f"{folder}/{path}", content.decode())
    elsewhere.run(env=NO_GPU)
    assert tree(elsewhere / "generated") == tree(project / "generated")


@pytest.mark.slow
def test_existing_files_build_unchanged_without_torch(project):
    project.copy_in(CHECKOUT / "tests/projects/gpu")
    project.edit("configs/shift.yaml", "float32, float64, int8, int64", "int8")
    project.edit("configs/fill.yaml", "float8_e5m2, float16, bfloat16, float32, float64", "float16")
    project.run()
    assert {(row["status"], row["evidence"]) for row in project.report()} == {("ok", "interpreted")}
    softmax = shipped(project, "softmax")["strided-f16-WIDTH2048-sm_90"]
    assert {"(stride(x, 0)) % 8 == 0", "cols % 8 == 0"} <= set(softmax["guards"])
    shift = shipped(project, "shift")["block-f16-BLOCK512-sm_90-unhinted"]
    types = [kind for _, kind in shift["launches"][0]["parameters"]]
    assert (types, shift["guards"]) == (["pointer", "float16", "bool", "int64"], [])


@pytest.mark.skipif(bool(importlib.util.find_spec("torch")), reason="needs torch to be absent")
def test_a_template_that_launches_its_kernel_as_it_loads(project):
    text = DOUBLE_TRITON.replace("double", "{{ name }}").replace("2 *", "{{ T }}_TWO *")
    text += "import torch.library\ndouble_main[(1,)](torch.rand(1), torch.rand(1), 1, 256)\n"
    text = text.replace("{{ T }}_TWO", "tl.full((BLOCK,), {{ two }}, {{ T }})")
    project.triton_kernel(
        text=text, source="block.py.j2", top="types: {T: f32}", tunables="{BLOCK: 256, two: 2}"
    )
    project.run()
    assert {row["evidence"] for row in project.report()} == {"interpreted"}


@pytest.mark.slow
def test_faults_are_named(project):
    faults = {
        "wrong": ("2 * tl", "3 * tl", "elements of out are wrong"),
        "stray": (", mask=lanes < n)\n", ")\n", "past the end of out"),
        "typo": ("2 * tl", "two * tl", "kernels/typo/block.py:8: "),
        "odd": ("tl.arange(0, BLOCK)", "tl.arange(0, 3)", "kernels/odd/block.py:7: "),
        "syntax": ("out, n,", "out,, n,", "kernels/syntax/block.py:6: SyntaxError"),
        "lost": ("import triton\n", "import lost_module\n", "kernels/lost/block.py:1: ModuleNot"),
        "extra": (
            "out, n,",
            "out, n, pitch,",
            "configs/extra.yaml:8: the function's parameter pitch",
        ),
    }
    for name, (old, new, _) in faults.items():
        project.triton_kernel(name=name, text=DOUBLE_TRITON.replace(old, new))
    output = project.fail()
    for name, (_, _, cause) in faults.items():
        assert [cause in row["reason"] for row in project.report(name)] == [True, True]
        assert cause in output


@pytest.mark.slow
def test_the_interpreters_limits_fail_nothing_and_claim_nothing(project):
    assembly = 'tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [v], tl.float32, True, 1)'
    for name, value in (("assembly", assembly), ("bessel", "libdevice.j0(v)")):
        text = DOUBLE_TRITON.replace("2 * tl.load(x + lanes, mask=lanes < n)", value)
        text = text.replace("    tl.store", "    v = tl.load(x + lanes, lanes < n)\n    tl.store")
        project.triton_kernel("from triton.language.extra import libdevice\n" + text, name=name)
    output = project.run()
    assert "evidence: 4 compiled\n" in output
    assert (project / "generated/junit.xml").read_text().count("<skipped") == 4
    for name, cause in (("assembly", "lacks inline assembly"), ("bessel", "lacks libdevice's j0")):
        assert [cause in row["note"] for row in project.report(name)] == [True, True]
    assert "require=interpreted" in project.fail("require=interpreted")


@pytest.mark.slow
def test_a_variant_that_does_not_fit_is_rejected_and_not_shipped(project):
    project.triton_kernel(tunables="{BLOCK: 4096, num_warps: [4, 32]}", targets="gfx942")
    project.run()
    rejected = [row for row in project.report() if row["status"] == "rejected"]
    assert [row["reason"] for row in rejected] == [
        "needs 2,048 threads in a block, and gfx942 has 1,024"
    ] * 2
    assert all("warps4" in name for name in shipped(project, "double"))


@pytest.mark.slow
def test_too_much_shared_memory_is_rejected(project):
    untuned_matmul(project, types={"T": "bfloat16"}, num_stages=16)
    project.run("targets=sm_90")
    (hinted,) = [row for row in project.report() if row["hinted"]]
    assert hinted["status"] == "rejected"
    assert "bytes of shared memory, and sm_90 has 232,448" in hinted["reason"]


@pytest.mark.slow
def test_hints_that_no_call_can_meet_leave_the_fallback(project):
    project.triton_kernel(top="requires: n % 2 == 1")
    project.run()
    assert list(shipped(project, "double")) == ["main-BLOCK256-sm_90-unhinted"]


@pytest.mark.slow
def test_what_a_triton_variant_depends_on(project):
    text = DOUBLE_TRITON.replace("import triton\n", "import triton\nfrom helpers import twice\n")
    project.triton_kernel(
        text=text.replace("2 * tl.load(x + lanes, mask=lanes < n)", "twice(x, lanes, n)")
    )
    helper = "import triton\nimport triton.language as tl\n@triton.jit\ndef twice(x, i, n):\n"
    helper += "    return 2 * tl.load(x + i, i < n)\n"
    project.write("kernels/helpers.py", helper)
    assert project.work() == (2, 2)
    assert project.work(env={"TRITON_CACHE_DIR": "unused"}) == (0, 0)
    project.write("kernels/helpers.py", "# A comment.\n" + helper)
    assert project.work() == (2, 0)
    assert project.work("compile", env={"DISABLE_PTXAS_OPT": "1"}) == (2, 0)
    project.edit_unseen("kernels/helpers.py", "2 *", "3 *")
    assert "wrong" in project.fail()
    project.write("kernels/double/helpers.py", helper)
    project.run()


@pytest.mark.slow
@pytest.mark.parametrize("larger", ["max(a, b)", "tl.maximum(a, b)", "a if a > b else b"])
def test_a_reduction_by_a_function_of_ones_own_is_interpreted(project, larger):
    twice = "tl.load(x + lanes[:, None], mask=lanes[:, None] < n) * 2 - tl.arange(0, 4)[None, :]"
    text = DOUBLE_TRITON.replace(
        "2 * tl.load(x + lanes, mask=lanes < n)", f"tl.reduce({twice}, 1, maximum)"
    )
    text += f"\n\n@triton.jit\ndef maximum(a, b):\n    return {larger}\n"
    project.triton_kernel(text, tunables="{BLOCK: 8}", keys="entry: double\n")
    project.run()
    assert {row["evidence"] for row in project.report()} == {"interpreted"}


@pytest.mark.slow
def test_another_triton_rebuilds(project, tmp_path):
    import triton

    project.triton_kernel()
    project.env["PYTHONPATH"] = f"{tmp_path}/site:{project.env.get('PYTHONPATH', '')}".rstrip(":")
    project.run("compile")
    installed = CHECKOUT / triton.__path__[0]
    twin = tmp_path / "site" / "triton"
    twin.mkdir(parents=True)
    for entry in installed.iterdir():
        if entry.name not in ("__init__.py", "__pycache__"):
            (twin / entry.name).symlink_to(entry)
    (twin / "__init__.py").write_text((installed / "__init__.py").read_text())
    (record,) = installed.parent.glob("triton-*.dist-info/RECORD")
    (twin.parent / record.parent.name).symlink_to(record.parent)
    (project / "configs/double.yaml").touch()
    assert project.work("compile") == (0, 0)
    newer = (twin / "__init__.py").read_text().replace(triton.__version__, "3.99.0")
    (twin / "__init__.py").write_text(newer)
    assert project.work("compile") == (2, 0)


@pytest.mark.slow
def test_a_fault_in_the_amd_emulator_names_the_line_of_the_source(project):
    unmasked = DOUBLE_TRITON.replace("mask=lanes < n), mask=lanes < n)", "mask=lanes < n))")
    project.triton_kernel(text=unmasked, targets="gfx942")
    assert "kernels/double/block.py:8" in project.fail()
