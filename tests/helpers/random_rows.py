"""Checks a bundle's row kernels against float64, and prints a digest of all their results."""

import hashlib
import runpy
import sys
from pathlib import Path

import numpy as np

import kernmill_runtime
from random_views import assert_gaps_are_untouched, repeated, scattered

KERNELS = Path(__file__).parents[2] / "kernels"
# Rows around a vector and a piece, short last pieces, rows that threads share, and grown pieces.
EDGES = [(37, n) for n in (*range(1, 20), 31, 32, 33, 63, 64, 65, 80, 81)]
EDGES += [(3, 4096), (3, 4097), (9001, 3), (50, 1500), (1, 16 * 4096 + 1), (2, 150_001)]
LONGEST = (1, 4096 * 1024 + 9)

lib, counted = (kernmill_runtime.load(sys.argv[1], counters=on) for on in (False, True))
references = {name: runpy.run_path(f"{KERNELS}/{name}/reference.py")[name] for name in lib}
rng, digest = np.random.default_rng(0), hashlib.sha256()


def check(name, x, rtol=2e-6, atol=2e-6, **others):
    """Also in place and at another alignment, which must not change a bit."""
    x = np.array(x, np.float32)
    got = lib[name](x, **others)
    digest.update(np.nan_to_num(got).tobytes())
    if "--digest-only" in sys.argv:
        return
    with np.errstate(all="ignore"):
        wanted = references[name](x.astype(float), **others)
    np.testing.assert_allclose(got, wanted, rtol, atol, err_msg=f"{name} of {x.shape}")
    moved = np.empty(x.size + 1, np.float32)[1:].reshape(x.shape)
    moved[:] = x
    assert np.array_equal(lib[name](moved, **others, out=moved), got, equal_nan=True)


def maybe(n):
    return rng.standard_normal(n, np.float32) if rng.integers(2) else None


def check_norms(x):
    n = x.shape[1]
    check("layernorm", x, weight=maybe(n), bias=maybe(n), eps=1e-5, rtol=4e-6, atol=4e-6)
    check("rmsnorm", x, weight=maybe(n), eps=1e-6)


def check_shape(m, n):
    x = rng.standard_normal((m, n))
    check("softmax", 3 * x + np.linspace(-9, 9, n), rtol=5e-6, atol=1e-37)
    check_norms(x + np.linspace(0, 1, n))
    check_norms(x + 1e6)
    for form in ("none", "tanh"):
        check("gelu", 4 * x[:, :20_000], atol=2e-7, approximate=form)


def check_special_values(n):
    x = rng.standard_normal((9, n))
    x[0, : n - 1] = x[1, 1:] = x[2] = -np.inf
    x[3, rng.integers(n)], x[4, -1], x[5, rng.integers(n)] = np.nan, np.nan, np.inf
    x[6], x[7] = 1234.567, x[7] * 1e-42
    check_norms(x)
    check("layernorm", 1e20 + x[8:] * 1e15, weight=None, bias=None, eps=0)
    x[8] = rng.choice([-3e38, 3e38], n)
    check("softmax", x, atol=0)


def check_views(shape):
    """A view gives the bits of a contiguous matrix, and is not copied."""
    values, n = rng.standard_normal(shape, np.float32), shape[-1]
    norm = {"weight": maybe(n)}
    for name, others in {"softmax": {}, "layernorm": norm, "rmsnorm": norm, "gelu": {}}.items():
        kernel, x = counted[name], scattered(rng, values)
        if x.ndim > 1 and rng.random() < 0.2:
            x = repeated(rng, x)
        wanted = kernel(x.copy().reshape(-1, n), **others).reshape(shape)
        assert np.array_equal(lib[name](x, **others), wanted), (name, shape, x.strides)
        own = scattered(rng, x)
        for source, out in ((x, scattered(rng, np.zeros_like(values))), (own, own)):
            kernel(source, **others, out=out)
            assert np.array_equal(out, wanted), (name, shape, source.strides, out.strides)
            assert_gaps_are_untouched(out)
        assert kernel.counters().copied == 0, (name, shape)


for shape in [*EDGES, *rng.integers(1, 300, (20, 2))]:
    check_shape(*shape)
for length in (2, 5, 16, 77, 9000):
    check_special_values(length)
for shape in [(3, 2, 9000), (2, 100_001), (7, 9, 301, 3), (5, 3, 41, 130), (2, 0, 3)]:
    check_views(shape)
for _ in range(60):
    leading = rng.choice([1, 2, 3, 5, 19], rng.integers(4))
    check_views((*leading, int(np.exp(rng.uniform(0, np.log(150))))))
if "--longest" in sys.argv:
    longest = rng.standard_normal(LONGEST, np.float32) + np.float32(100)
    check("softmax", longest, atol=0)
    check("layernorm", longest, weight=None, bias=None, eps=0)
print(digest.hexdigest())
