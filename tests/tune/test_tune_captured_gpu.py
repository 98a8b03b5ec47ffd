"""Capturing, building and tuning on a real GPU."""

import json
import shutil
import subprocess
import sys

import pytest

from needs import needs_gpu, needs_triton
from temp_project import Project

pytestmark = [needs_gpu, needs_triton, pytest.mark.slow]

OPS = """\
import triton
import triton.language as tl

# The last config reads and writes only half of each block, so it is fast and wrong.
SUMS = [triton.Config({"BLOCK": block, "USED": block}) for block in (32, 4096)]
SUMS.append(triton.Config({"BLOCK": 8192, "USED": 4096}))


@triton.autotune(SUMS, ["n"], reset_to_zero=["total"])
@triton.jit
def add_up(x, total, n, BLOCK: tl.constexpr, USED: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, USED)
    tl.atomic_add(total, tl.sum(tl.load(x + at, at < n, 0)))


def set_blocks(named):
    named["rows"].block_shape = [named["BLOCK"], 64]


TILES = [triton.Config({"BLOCK": block}, pre_hook=set_blocks) for block in (16, 64)]


@triton.autotune(TILES, [])
@triton.jit
def double_rows(rows, BLOCK: tl.constexpr):
    corner = [tl.program_id(0) * BLOCK, 0]
    rows.store(corner, 2 * rows.load(corner))


@triton.jit
def negate(x, n, step):
    at = tl.arange(0, 64)
    tl.store(x + at * step, -tl.load(x + at * step, at < n), at < n)
"""
PROGRAM = """\
import torch
from triton.tools.tensor_descriptor import TensorDescriptor

from ops import add_up, double_rows, negate

n = 1 << 22
x, total = torch.rand(n, device="cuda"), torch.zeros(1, device="cuda")
add_up[lambda meta: (n // meta["BLOCK"],)](x, total, n)
rows = TensorDescriptor.from_tensor(x.view(-1, 64), [16, 64])
double_rows[lambda meta: (n // 64 // meta["BLOCK"],)](rows)
negate[(1,)](x[:64].clone(), 48, 1)
"""


def kernels_of(project):
    return json.loads((project / "generated/bundle/manifest.json").read_text())["kernels"]


def test_the_fastest_correct_config_wins_and_a_clone_ships_the_same(project, tmp_path):
    pytest.importorskip("torch")
    project.write("ops.py", OPS)
    project.write("program.py", PROGRAM)
    print(project.run("capture", "--", sys.executable, "program.py", program="kernmill", cold=True))
    print(project.run())
    print(project.run("pack"))
    print(project.run("tune"))

    failed = [each["tunables"]["BLOCK"] for each in project.report() if each["status"] != "ok"]
    kernels = kernels_of(project)
    (winner,) = kernels["add_up"]["dispatch"][0]["winners"]
    assert failed == ["8192"] and winner["order"][0]["BLOCK"] == "4096"
    assert kernels["double_rows"]["dispatch"] and not kernels["negate"]["dispatch"]
    shipped = [variant for kernel in kernels.values() for variant in kernel["variants"]]
    assert len(shipped) == 5 and {each["binary"]["evidence"] for each in shipped} == {"device"}

    clone = Project(tmp_path / "clone", project.cache)
    shutil.copytree(project / "configs", clone / "configs", dirs_exist_ok=True)
    clone.write("ops.py", OPS)
    clone.run()
    assert kernels_of(clone) == kernels

    kit = [sys.executable, project / "generated/kit.pyz", "add_up"]
    output = subprocess.check_output(kit, cwd=tmp_path, text=True)
    assert "BLOCK4096" in next(line for line in output.splitlines() if " takes " in line)
