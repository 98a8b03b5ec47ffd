"""Shapes that no variant takes, misspelt tunables, and descriptors that lack their guards."""

import pytest

from needs import needs_triton
from support import NO_GPU
from temp_project import DOUBLE_TRITON

pytestmark = pytest.mark.slow

CONFIG = """\
inputs: {x: "float32[n]", scale: float32 = 2}
outputs: {out: "float32[n]"}
reference: reference.py:double
shapes: [{n: 64}, {n: 100}]
implementations:
  blocks: {backend: c, source: double.c, targets: x86-64, tunables: {BLOCK_SIZE: 32},
           guard: [n % 32 == 0, scale > 2]}
  any: {backend: c, source: double.c, targets: aarch64}
"""
SOURCE = """\
#ifndef BLOCK_SIZE
#define BLOCK_SIZE 1
#endif
void twice(const float *x, float scale, float *out, long n) {
    for (long i = 0; i < n; i += BLOCK_SIZE)
        for (long j = i; j < i + BLOCK_SIZE; j++) out[j] = scale * x[j];
}
"""
DESCRIBED = """\
import triton
import triton.language as tl


@triton.jit
def copy(x, out, m, n):
    at = [tl.program_id(0) * 16, tl.program_id(1) * 16]
    source = tl.make_tensor_descriptor(x, [m, n], [n, 1], [16, 16])
    tl.make_tensor_descriptor(out, [m, n], [n, 1], [16, 16]).store(at, source.load(at))
"""
COPY = """\
inputs: {x: "float16[m, n]"}
outputs: {out: "float16[m, n]"}
reference: reference.py:copy
implementations:
  main: {backend: triton, targets: sm_90, source: copy.py, grid: [cdiv(m, 16), cdiv(n, 16)]}
"""


def test_every_shape_needs_a_variant_and_a_macro_its_spelling(project):
    project.write("kernels/reference.py", "def double(x, scale):\n    return scale * x\n")
    project.write("kernels/double.c", SOURCE)
    project.write("configs/twice.yaml", CONFIG)
    project.run("targets=x86-64")  # the variant that is left out takes n=100
    project.edit("configs/twice.yaml", "aarch64", "aarch64, guard: n < 100")
    project.edit("configs/twice.yaml", "BLOCK_SIZE: 32", "BLOCK_SIZ: 32, copies: 2")
    output = project.fail("targets=x86-64")
    assert "no variant takes the shape n:100: blocks-x86-64 needs `n % 32 == 0` (n=100)" in output
    assert "n:64" not in output
    assert "nothing reads the tunable BLOCK_SIZ of blocks; did you mean BLOCK_SIZE?" in output
    assert "copies" not in output.partition("error")[2]


@needs_triton
def test_an_option_of_triton_needs_its_spelling(project):
    project.env |= NO_GPU
    project.triton_kernel(DOUBLE_TRITON, tunables="{BLOCK: 256, num_warp: 8, waves_per_eu: 2}")
    output = project.fail()
    assert "nothing reads the tunable num_warp of main; did you mean num_warps?" in output
    assert output.count("nothing reads") == 1


@needs_triton
def test_a_descriptor_without_guards_fails_before_anything_runs_it(project):
    project.env |= NO_GPU
    project.write("kernels/reference.py", "def copy(x):\n    return x\n")
    project.write("kernels/copy.py", DESCRIBED)
    project.write("configs/copy.yaml", COPY)
    output = project.fail()
    assert "error: compile:copy/main-sm_90-unhinted" in output
    guard = output.partition("with `")[2].partition("`")[0]
    assert sorted(guard[8:-1].replace(", 16", "").split(", ")) == [
        "aligned(out)",
        "aligned(x)",
        "n % 8 == 0",
    ]
    project.edit("configs/copy.yaml", "grid:", f"{guard}, grid:")
    project.run()
