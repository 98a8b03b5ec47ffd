"""`specialize`, `call` by name, and None, dtypes and strings as arguments."""

import numpy as np
import pytest

from needs import needs_triton
from support import NO_GPU

REFERENCE = """\
def shift(x, bias=None, step=0.5):
    return x + step + (0 if bias is None else bias)
"""
HEAD = """\
inputs: {x: "float32[m, n]", bias: "float32[n]?", step: float32 = 0.5}
outputs: {out: "float32[m, n]"}
reference: reference.py:shift
shapes: [{m: 3, n: 24}, {m: 5, n: 24}, {m: 2, n: 30}, {m: 2, n: 64}]
implementations:
  main:
"""
TRITON = """\
import triton
import triton.language as tl


@triton.jit
def shift(Y, X, B, unused, row, n: tl.constexpr, step, BLOCK: tl.constexpr, ACC: tl.constexpr,
          MODE: tl.constexpr, FLAG: tl.constexpr, WIDE: tl.constexpr):
    tl.static_assert(unused is None and MODE == "mean" and FLAG and ACC == tl.float64)
    tl.static_assert(WIDE == 2 * BLOCK)
    i = tl.arange(0, BLOCK)
    value = tl.load(X + tl.program_id(0) * row + i, i < n).to(ACC) + step
    if B is not None:
        value += tl.load(B + i, i < n)
    tl.store(Y + tl.program_id(0) * row + i, value, i < n)
"""
TRITON_KEYS = """\
    backend: triton
    source: shift.py
    targets: sm_90
    specialize: [n]
    constraints: (n < 64) == has_bias
    tunables: {WIDE: 2}
    grid: m
    call: {X: x, Y: out, B: bias if has_bias else None, unused: None, row: stride(x, 0),
           BLOCK: next_pow2(n), ACC: float64, MODE: "mean", FLAG: true, WIDE: WIDE * next_pow2(n)}
"""
C = """\
void shift(float *restrict y, const float *x, const float *b, int rows, long n, float step,
           double *unused) {
    float row[WIDTH];
    for (long i = 0; i < rows; i++) {
        for (long j = 0; j < n; j++) row[j] = x[i * n + j] + step + (b ? b[j] : 0);
        for (long j = 0; j < n; j++) y[i * n + j] = unused ? 0 : row[j];
    }
}
"""
C_KEYS = """\
    backend: c
    source: shift.c
    let: {WIDTH: next_pow2(n)}
    specialize: [WIDTH]
    call: {rows: m, unused: None, y: out, b: bias}
"""


def write(project, keys, source, text):
    project.env |= NO_GPU
    project.write("kernels/reference.py", REFERENCE)
    project.write(f"kernels/{source}", text)
    project.write("configs/shift.yaml", HEAD + keys)


@pytest.mark.slow
@needs_triton
def test_triton_gets_constants_of_every_kind(project):
    write(project, TRITON_KEYS, "shift.py", TRITON)
    project.run()
    variants = {each["id"]: each for each in project.shipped("shift")}
    assert {each["binary"]["evidence"] for each in variants.values()} == {"interpreted"}
    for n in (24, 30):
        own = variants[f"main-has_bias_true-n{n}-WIDE2-sm_90"]
        assert own["guards"][0] == f"n == {n}"
        passed = [text for text, _ in own["launches"][0]["parameters"]]
        assert passed == ["out", "x", "bias", "stride(x, 0)", "step"]
    assert all(("n64" in name) == ("has_bias_false" in name) for name in variants)
    project.edit("configs/shift.yaml", "unused: None", "unused: None, BLOCKS: 4")
    assert "shift has no parameter BLOCKS; did you mean BLOCK?" in project.fail()


@pytest.mark.slow
def test_c_takes_names_none_and_a_specialized_expression(project):
    write(project, C_KEYS, "shift.c", C)
    project.run()
    guards = {each["guards"][0] for each in project.shipped("shift")}
    assert guards == {"(next_pow2(n)) == 32", "(next_pow2(n)) == 64"}
    shift, x = project.load().shift, np.ones((2, 17), np.float32)
    np.testing.assert_array_equal(shift(x, x[0]), x + 1.5)
    with pytest.raises(ValueError, match=r"next_pow2\(n\)\) == 32` \(n=5\)"):
        shift(x[:, :5])
    for old, new, message in (
        ("rows: m", "row: m", "shift has no parameter row; did you mean rows?"),
        ("rows: m, ", "", "parameter rows is not an argument, size or tunable"),
        ("[WIDTH]", "[next_pow2(n)]", "give `next_pow2(n)` one in `let`"),
        ("[WIDTH]", "[x]", "x, which is no size, scalar or name in `let`"),
    ):
        project.write("configs/shift.yaml", HEAD + C_KEYS.replace(old, new))
        assert message in project.fail()
