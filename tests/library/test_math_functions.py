"""Holds the errors that the library states for exp and GELU, at each level that this CPU runs."""

import ctypes
import math
import subprocess

import numpy as np
import pytest

from kernmill_runtime.cpu import cpu
from support import CHECKOUT, REAL_CC

SOURCE = """
typedef float scalar;
#include "functions.h"
#define EXPORT(f) void f##_all(const float *x, float *out, int n) { \\
    for (int i = 0; i < n; i += LANES) store(out + i, f(load(x + i))); }
EXPORT(exp_of) EXPORT(gelu_of) EXPORT(gelu_tanh_of)
#if VECTOR_BYTES == 64
#include "../gelu/table.h"
EXPORT(gelu_by_table)
#endif
"""
LEVELS = [level for level in ("x86-64-v3", "x86-64-v4") if level in cpu().provides]


@pytest.fixture(scope="module", params=["portable", *LEVELS])
def apply(request, tmp_path_factory):
    library = tmp_path_factory.mktemp("functions") / "functions.so"
    flags = ["-O2", "-shared", "-fPIC", "-ffp-contract=fast", f"-I{CHECKOUT}/kernels/common"]
    if request.param in LEVELS:
        flags.append(f"-march={request.param}")
    subprocess.run([REAL_CC, *flags, "-xc", "-", "-o", library], input=SOURCE.encode(), check=True)

    def apply(name, x):
        if name == "gelu_by_table" and request.param != "x86-64-v4":
            pytest.skip("the table is for AVX-512")
        padded = np.resize(np.float32(x), len(x) + 16)
        out = np.empty_like(padded)
        ctypes.CDLL(library)[f"{name}_all"](padded.ctypes, out.ctypes, len(x))
        return out[: len(x)].astype(float)

    return apply


def floats(least, most):
    """Evenly spaced ones, and ones of every exponent."""
    patterns = np.arange(1 << 24, 0x7F800000, 20011, dtype=np.uint32).view(np.float32)
    even = np.linspace(max(least, -90), min(most, 90), 200_000, dtype=np.float32)
    x = np.concatenate([patterns, -patterns, even]).astype(float)
    return x[(least <= x) & (x <= most)]


def test_exp(apply):
    x = floats(-86.98, 88.72)
    np.testing.assert_allclose(apply("exp_of", x), np.exp(x), rtol=2e-7)
    assert not apply("exp_of", [*floats(-np.inf, -87), -np.inf]).any()
    assert np.isposinf(apply("exp_of", [*floats(88.73, np.inf), np.inf])).all()
    assert np.isnan(apply("exp_of", [np.nan, -np.nan])).all()


def exact(x):
    return x / 2 * np.vectorize(math.erfc)(-x / math.sqrt(2))


def by_tanh(x):
    return x / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "formula", "end", "in_tail"),
    [
        ("gelu_of", exact, -13, 2e-5),
        ("gelu_tanh_of", by_tanh, -9.9, 2e-5),
        ("gelu_by_table", exact, -6.25, 5e-5),
    ],
)
def test_gelu(apply, name, formula, end, in_tail):
    x = floats(end + 1e-5, np.inf)
    wanted = formula(x)
    allowed = np.minimum(2e-7 * abs(x), in_tail * abs(wanted))
    assert (abs(apply(name, x) - wanted) <= allowed).all()
    assert not apply(name, [*floats(-np.inf, end), -np.inf]).any()
    np.testing.assert_equal(apply(name, [np.inf, np.nan, -np.nan, 0]), [np.inf, np.nan, np.nan, 0])
