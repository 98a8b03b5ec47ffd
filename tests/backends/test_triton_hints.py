"""Compares the PTX that a call gets with what Triton's JIT compiles for the same arguments."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from kernmill_runtime.expressions import Layout, parse
from needs import needs_triton
from support import CHECKOUT, NO_GPU

pytestmark = [needs_triton, pytest.mark.slow]

# Goes through the JIT's own binder, with a driver that only names the GPU.
JIT = """\
import json, sys
from unittest import mock
import triton, triton.language as tl
from triton.backends.compiler import GPUTarget
import kernels

class Tensor:
    dtype = tl.float16
    def data_ptr(self): return 256
    def ptr_range(self): return 1 << 20

target, calls = json.loads(sys.argv[1])
driver = mock.Mock(get_current_device=lambda: 0, get_current_target=lambda: GPUTarget(*target))
triton.runtime.driver.set_active(driver)
found = []
for name, *arguments in calls:
    given = [Tensor() if each is None else each for each in arguments]
    compiled = getattr(kernels, name).warmup(*given, grid=(1,))
    found.append(compiled.asm["ptx" if target[0] == "cuda" else "amdgcn"])
print(json.dumps(found))
"""


def compiled_by_the_jit(project, calls, target=("cuda", 90, 32)):
    env = project.env | {"TRITON_DISABLE_LINE_INFO": "1", "TRITON_CACHE_DIR": str(project / "jit")}
    command = [sys.executable, "-c", JIT, json.dumps([target, calls])]
    return json.loads(subprocess.check_output(command, cwd=project / "kernels", env=env))


def build(project, name, target="sm_90"):
    project.env |= NO_GPU
    project.copy_in(CHECKOUT / "tests/projects/hints")
    (project / f"configs/{'window' if name == 'copy' else 'copy'}.yaml").unlink()
    project.run(f"targets={target}")
    return {each["id"]: each for each in project.shipped(name)}


def launched(project, variant, m, n, width, start, step, suffix="ptx"):
    """The assembly of the one binary that runs this call."""
    scope = {"m": m, "n": n, "width": width, "start": start, "step": step}
    scope |= {"x": Layout((m, n)), "out": Layout((m, width)), "first": Layout((m,))}
    assert all(parse(guard)(scope) for guard in variant["guards"])
    grids = [parse(each["grid"][0])(scope) for each in variant["launches"]]
    assert sorted(grids) == [0] * (len(grids) - 1) + [m]
    stem = f"kernel.{grids.index(m)}".removesuffix(".0")
    return (project / f"generated/window/{variant['id']}/{stem}.{suffix}").read_text()


def test_known_integers_get_the_hints_of_the_jit(project):
    variants = build(project, "copy")
    hinted, general = compiled_by_the_jit(
        project, [[name, None, None, 1024, 1] for name in ("rows", "general")]
    )
    assert "ld.global.v4" in hinted
    for name, wanted in (("literal", hinted), ("strides", hinted), ("general", general)):
        assert (project / f"generated/copy/{name}-sm_90/kernel.ptx").read_text() == wanted
        assert not any("%" in guard for guard in variants[f"{name}-sm_90"]["guards"])
    # The JIT cannot compile this one, since a constant has no `to`.
    assert variants["widened-sm_90"]["binary"]["evidence"] == "interpreted"


def test_each_configured_shape_gets_the_binary_of_the_jit(project):
    variants = build(project, "window")
    assert list(variants) == ["main-sm_90", "main-sm_90-unhinted"]
    variant, calls = variants["main-sm_90"], [(16, 64, 32, 16, 1), (3, 77, 16, 3, 2)]
    wanted = compiled_by_the_jit(project, [["window", None, None, None, *each] for each in calls])
    assert [launched(project, variant, *each) for each in calls] == wanted
    assert "ld.global.v4" in wanted[0]
    assert "st.global.v4" in wanted[1]
    odd_rows = launched(project, variant, 7, 64, 32, 16, 1)
    assert "st.global.v4" in odd_rows
    assert "ld.global.v4" in odd_rows

    project.edit("configs/window.yaml", "start: 16, step: 1", "start: 3, step: 2")
    project.edit("configs/window.yaml", "m: 16, n: 64, width: 32", "m: 5, n: 79, width: 32")
    project.run("targets=sm_90")
    (variant, _), folder = project.shipped("window"), project / "generated/window/main-sm_90"
    assert len(list(folder.glob("*.cubin"))) == len(variant["launches"])


def test_amd_gets_buffer_instructions(project):
    variant = build(project, "window", "gfx942")["main-gfx942"]
    assert variant["binary"]["evidence"] == "emulated"
    call = (16, 64, 32, 16, 1)
    (wanted,) = compiled_by_the_jit(
        project, [["window", None, None, None, *call]], ("hip", "gfx942", 64)
    )
    assert "buffer_load" in wanted
    assert launched(project, variant, *call, suffix="s") == wanted
    large = launched(project, variant, 2**14, 2**16, 32, 16, 1, suffix="s")
    assert not re.search("buffer_(load|store)", large)


PADDED_ROWS = """\
import triton
import triton.language as tl


@triton.jit
def double(x, out, x_stride0):
    row, i = tl.program_id(0), tl.arange(0, 1024)
    factor = 3 if x_stride0 % 16 == WRONG_REMAINDER else 2
    start = row * (x_stride0 // 4 * 2 + x_stride0 // 2)  # its code depends on the stride's hint
    tl.store(out + row * 1024 + i, factor * tl.load(x + start + i))
"""
PADDED_CONFIG = """\
inputs: {x: {type: "float16[m, 1024]", strided: true}}
outputs: {out: "float16[m, 1024]"}
reference: reference.py:double
shapes: [{m: 5}]
implementations:
  rows:
    backend: triton
    source: rows.py
    targets: sm_90
    guard: ["stride(x, 1) == 1", "stride(x, 0) % 8 == 0"]
    grid: m
"""


def test_a_binary_that_only_a_view_runs_is_verified(project):
    """Contiguous rows get the binary for multiples of 16, and only padded ones the general one."""
    project.env |= NO_GPU
    project.write("kernels/reference.py", "def double(x):\n    return 2 * x\n")
    project.write("kernels/rows.py", PADDED_ROWS.replace("WRONG_REMAINDER", "1"))
    project.write("configs/double.yaml", PADDED_CONFIG)
    assert "runs launch" not in project.run()
    assert len(project.shipped("double")[0]["launches"]) == 2
    project.write("kernels/rows.py", PADDED_ROWS.replace("WRONG_REMAINDER", "8"))
    project.fail("-c")
    assert {row["status"] for row in project.report()} == {"failed"}


def test_the_cache_keeps_the_order_of_a_binarys_conditions(project):
    project.write(
        "kernels/pick.py",
        "import triton\nimport triton.language as tl\n\n@triton.jit\n"
        "def pick(x, out, zeta, alpha):\n    i = tl.arange(0, 512)\n"
        "    tl.store(out + i, tl.load(x + i * zeta * alpha))\n",
    )
    project.write(
        "kernels/r.py", "def pick(x, zeta, alpha):\n    return x[:: zeta * alpha][:512]\n"
    )
    project.write(
        "configs/pick.yaml",
        'inputs: {x: "float32[2048]", zeta: int32, alpha: int32}\noutputs: {out: "float32[512]"}\n'
        "requires: [1 <= zeta <= 2, 1 <= alpha <= 2]\nreference: r.py:pick\n"
        "shapes: [{zeta: 1, alpha: 1}]\n"
        "implementations: {t: {backend: triton, source: pick.py, targets: sm_90, grid: 1}}\n",
    )
    project.run()
    fresh = project.shipped("pick")
    assert "zeta == 1 and alpha == 1" in fresh[0]["launches"][0]["grid"][0]
    shutil.rmtree(project / "generated")
    project.run()
    assert project.shipped("pick") == fresh
