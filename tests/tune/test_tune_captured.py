"""Tuning a captured function on its samples, with a driver that stands in for a GPU's."""

import json
import shutil
import subprocess
import sys

import pytest

from kernmill.report.page.inputs import read_inputs
from kernmill_runtime.driver import PROTOTYPES
from needs import has_gpu, needs_linux, needs_triton
from support import CHECKOUT
from temp_project import Project

pytestmark = [needs_triton, needs_linux, pytest.mark.slow]

OPS = """\
import triton
import triton.language as tl

CONFIGS = [triton.Config({"BLOCK": b}, num_warps=w) for b in (64, 128, 256) for w in (4, 2)]


def prune(configs, named, **rest):
    return [each for each in configs if each.kwargs["BLOCK"] <= named["n"] // 4]


@triton.autotune(CONFIGS, ["n"], {"early_config_prune": prune}, restore_value=["total"])
@triton.jit
def accumulate(x, total, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(total + at, tl.load(total + at, at < n) + tl.load(x + at, at < n), at < n)
"""
PROGRAM = """\
import torch

from ops import accumulate

device = "cuda" if torch.cuda.is_available() else "cpu"
for n in (512, 1024):
    x, total = torch.rand(2, n, device=device) * 100 + 200
    accumulate[lambda meta: (n // meta["BLOCK"],)](x.clone(), total.clone(), n)
"""


def stand_in_driver(folder):
    folder.mkdir()
    idle = (f"__attribute__((weak)) int {name}() {{ return 0; }}" for name in PROTOTYPES)
    (folder / "idle.c").write_text("\n".join(idle))
    sources = CHECKOUT / "tests/helpers/host_cuda.c", "idle.c"
    subprocess.run(
        ["cc", *sources, "-shared", "-fPIC", "-o", "libcuda.so.1"], cwd=folder, check=True
    )
    return {"LD_LIBRARY_PATH": str(folder)}


def entry_of(project):
    manifest = json.loads((project / "generated/bundle/manifest.json").read_text())
    return manifest["kernels"]["accumulate"]


@pytest.mark.skipif(has_gpu(), reason="the stand-in needs a machine without a GPU")
def test_winners_ship_from_the_record_alone_and_a_kit_finds_the_same(project, tmp_path):
    pytest.importorskip("torch")
    on_gpu = stand_in_driver(tmp_path / "driver")
    project.write("ops.py", OPS)
    project.write("program.py", PROGRAM)
    command = "capture", "--", sys.executable, "program.py"
    project.run(*command, env={"TRITON_INTERPRET": "1"}, program="kernmill", cold=True)

    assert "holds the samples" in project.run("pack")
    kit = [sys.executable, project / "generated/kit.pyz", f"into={tmp_path}/elsewhere"]
    subprocess.run(kit, env=project.env | on_gpu, cwd=tmp_path, check=True)

    assert "2 winners on 2 shapes" in project.run("tune", env=on_gpu, cold=True)
    entry = entry_of(project)
    (table,) = entry["dispatch"]
    winners = {row["key"]["n"]: row["order"][0] for row in table["winners"]}
    assert {n: (each["BLOCK"], each["num_warps"]) for n, each in winners.items()} == {
        "512": ("128", "2"),
        "1024": ("256", "2"),
    }
    assert {variant["binary"]["evidence"] for variant in entry["variants"]} == {"device"}
    assert sorted(v["tunables"]["BLOCK"] for v in entry["variants"] if not v["hinted"]) == [
        *("128", "256", "64")  # the last one only in case pruning refuses the others
    ]
    (record,) = (project / "configs/tuned/accumulate").iterdir()
    assert (
        tmp_path / "elsewhere" / record.relative_to(project.root)
    ).read_text() == record.read_text()
    assert "0 new timings" in project.run("tune", env=on_gpu, cold=True)

    clone = Project(tmp_path / "clone", project.cache)
    shutil.copytree(project / "configs", clone / "configs", dirs_exist_ok=True)
    clone.write("ops.py", OPS)
    assert "stale" not in clone.run()
    assert entry_of(clone) == entry
    clone.run("report")
    assert not read_inputs(clone.root).unreadable
