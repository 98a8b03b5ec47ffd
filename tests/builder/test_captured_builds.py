"""Building captured functions from their configs, without samples."""

import json
import subprocess
import sys

import pytest

import kernmill_runtime
from needs import needs_triton

pytestmark = [needs_triton, pytest.mark.slow]

OPS = """\
import triton
import triton.language as tl

from helpers import twice


@triton.autotune([triton.Config({"BLOCK": size}) for size in (64, 128)], key=["n"])
@triton.jit
def scale(x, y, n, step, UNREAD: tl.constexpr, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 32)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, twice(tl.load(x + at * step, at < n)), at < n)
"""
HELPERS = """\
import triton


@triton.jit
def twice(x):
    return 2 * x
"""
CONFIG = """\
module: ops
entry: scale
targets: [sm_90]
specializations:
  - {x: fp32*/16, y: fp32*/16, n: i32/16, step: i32=1}
tunables: {BLOCK: [32, 64, 128]}
"""

KINDS = """\
import triton
import triton.language as tl


@triton.jit
def negate(x):
    return -x


@triton.jit(do_not_specialize=["rows"], do_not_specialize_on_alignment=["out"])
def kinds(
    a, tile, out, bias, pair, rows, one, wide: tl.int64, scale, flag,
    TYPE: tl.constexpr, APPLY: tl.constexpr, MODE: tl.constexpr, SIZE: tl.constexpr = 32,
):
    at = tl.arange(0, SIZE)[:, None] * pair[0] + tl.arange(0, SIZE)[None, :] * pair[1]
    total = tl.dot(tl.load(a + at * one, at < rows), tile.load([0, 0])) * scale
    if bias is not None:
        total += tl.load(bias + at)
    if MODE == "apply":
        total = APPLY(total)
    tl.store(out + at + wide, total.to(TYPE), flag)
"""
# Prints the texts of one launch, and the PTX that Triton's JIT makes for it.
THROUGH_THE_JIT = """\
import json
from types import SimpleNamespace

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.tools.tensor_descriptor import TensorDescriptor

from kernmill_runtime.serving.spelling import spell_launch
from kinds import kinds, negate

triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
)
floats = triton.MockTensor(tl.float32)
named = dict(
    a=floats, tile=TensorDescriptor(floats, [64, 64], [64, 1], [32, 32]),
    out=triton.MockTensor(tl.float16), bias=None, pair=(64, 1), rows=64, one=1, wide=32, scale=0.5,
    flag=True, TYPE=tl.float16, APPLY=negate, MODE="apply", num_warps=2,
)
ptx = kinds.run(grid=(1,), warmup=True, **named).asm["ptx"]
print(json.dumps([spell_launch(kinds, named), spell_launch(kinds, named, True), ptx]))
"""


def test_a_hinted_variant_is_what_the_jit_compiles(project):
    project.write("kinds.py", KINDS)
    variables = {"TRITON_F32_DEFAULT": "ieee", "TRITON_DISABLE_LINE_INFO": "1"}
    variables["TRITON_CACHE_DIR"] = str(project / "jit")
    command = [sys.executable, project.write("program.py", THROUGH_THE_JIT)]
    texts, exact, ptx = json.loads(subprocess.check_output(command, env=project.env | variables))
    head = "module: kinds\nentry: kinds\ntargets: sm_90\n"
    project.write("configs/kinds.yaml", f"{head}specializations: [{json.dumps(texts)}]\n")
    project.run(env={"TRITON_DEFAULT_FP_FUSION": "0"})  # the program did not have this variable

    hinted, general = project.shipped("kinds")
    (launch,) = hinted["launches"]
    assert (project / "generated/bundle" / launch["ptx"]["path"]).read_text() == ptx
    assert hinted["captured"]["arguments"] == exact
    assert [text for text, _ in launch["parameters"]] == [
        *("a", "tile", "tile.shape.0", "tile.shape.1", "tile.strides.0", "1"),
        *("out", "pair.0", "rows", "wide", "scale", "flag"),
    ]
    assert launch["descriptors"]["tile"]["tensor"] == "tile.base"
    assert {"pair.1", "one"} < {text for text, _ in general["launches"][0]["parameters"]}


def test_a_build_follows_the_function_and_what_it_calls(project):
    project.write("ops.py", OPS)
    project.write("helpers.py", HELPERS)
    project.write("configs/scale.yaml", CONFIG)
    project.run()
    first = project.shipped("scale")
    assert [(each["hinted"], each["tunables"]["BLOCK"]) for each in first] == [
        (True, "64"),
        (False, "64"),
    ]
    assert {each["tunables"]["BLOCK"] for each in project.report() if each["status"] != "ok"} == {
        "32"
    }
    assert "0 built" in project.run()

    project.edit_unseen("helpers.py", "2 * x", "3 * x")
    project.run()
    for old, new in zip(first, project.shipped("scale"), strict=True):
        assert old["captured"]["fingerprint"] != new["captured"]["fingerprint"]
        assert old["binary"]["sha256"] != new["binary"]["sha256"]

    with pytest.raises(kernmill_runtime.KernmillError, match="scale is a captured Triton"):
        project.load()["scale"]
    assert "def twice(x):" in project.run("show", f"scale/{first[0]['id']}")
    assert "has only captured kernels" in project.fail("clib")
    assert "has no samples in captures/scale" in project.fail("tune")

    project.edit("ops.py", "n, step,", "n, step, offset,")
    assert "configs/scale.yaml:5: this specialization lacks offset" in project.fail()


OVERRUNS = """\
import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"OVER": over}) for over in (0, 1)], key=[])
@triton.jit
def double(x, y, n, OVER: tl.constexpr):
    at = tl.arange(0, 128)
    tl.store(y + at, 2 * tl.load(x + at, at < n), at < n + OVER)


double[(1,)](torch.rand(100), torch.empty(100), 100)
"""


def test_a_wrong_config_stops_the_build_only_if_it_would_ship(project):
    pytest.importorskip("torch")
    project.write("program.py", OVERRUNS)
    command = "capture", "--", sys.executable, "program.py"
    project.run(*command, env={"TRITON_INTERPRET": "1"}, program="kernmill", cold=True)
    config = project / "configs/double.yaml"
    head = config.read_text().partition("\ntunables:")[0]

    config.write_text(f"{head}\ntunables: {{OVER: [0, 1], num_warps: [4, 1]}}\n")
    assert "past the end of y at kernels/double.py:" in project.run()
    outcomes = {(*sorted(each["tunables"].values()), each["status"]) for each in project.report()}
    assert outcomes == {
        ("0", "4", "ok"),
        ("0", "1", "ok"),
        ("1", "4", "failed"),
        ("1", "1", "failed"),
    }
    binaries = [each["binary"]["sha256"] for each in project.shipped()]
    assert len(binaries) == 2

    (project / "captures").rename(project / "elsewhere")
    project.run()
    assert [each["binary"]["sha256"] for each in project.shipped()] == binaries
    assert {each["binary"]["evidence"] for each in project.shipped()} == {"compiled"}

    (project / "elsewhere").rename(project / "captures")
    config.write_text(f"{head}\ntunables: {{OVER: [1, 0]}}\n")
    assert "this variant would ship: take {OVER: 1} out of `tunables`" in project.fail()
