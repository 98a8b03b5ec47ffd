"""The library on a GPU. LIBRARY_BUNDLE names the bundle, if it is not the one of `./run`."""

import itertools
import json
import math
import os
import random
from pathlib import Path

import pytest

import kernmill_runtime
from needs import needs_gpu
from support import CHECKOUT

BUNDLE = os.environ.get("LIBRARY_BUNDLE") or CHECKOUT / "generated/bundle"
NOT_IN_CUDA = ("tiled", "gathered", "passes", "rows")
ACTIVATIONS = ("none", "relu", "gelu", "gelu_tanh")
pytestmark = [
    needs_gpu,
    pytest.mark.skipif(not os.path.isdir(BUNDLE), reason="needs the library's bundle"),
]


@pytest.fixture(scope="module")
def lib():
    return kernmill_runtime.load(BUNDLE)


def finished(torch, sums, bias, activation):
    sums = sums if bias is None else sums + bias
    if activation.startswith("gelu"):
        return torch.nn.functional.gelu(
            sums, approximate="none" if activation == "gelu" else "tanh"
        )
    return sums.relu() if activation == "relu" else sums


def assert_rounded(torch, got, wanted, slack, what):
    """Each element is the exact one, but for its rounding and a little slack for the sum's."""
    allowed = wanted.abs() * torch.finfo(got.dtype).eps / 2 + slack
    assert bool(((got.double() - wanted).abs() <= allowed).all()), what


def check_product(lib, torch, rng, dtype, batch, m, n, k, is_transposed):
    a = (torch.randn(batch, m, k, device="cuda") / 2).to(dtype)
    b = torch.randn((batch, n, k) if is_transposed else (batch, k, n), device="cuda").to(dtype)
    b = b.mT if is_transposed else b
    result = torch.float16 if dtype == torch.float16 else torch.bfloat16
    bias = rng.choice([None, torch.randn(n, device="cuda").to(result)])
    activation = rng.choice(ACTIVATIONS)
    wanted = finished(torch, a.double() @ b.double(), bias, activation)
    variant = lib.matmul.explain(a, b, bias, activation=activation).variant
    first, again = (lib.matmul(a, b, bias, activation=activation) for _ in range(2))
    slack = (2e-3 if dtype.itemsize == 1 else 5e-5) * (k + 1) ** 0.5
    assert_rounded(torch, first, wanted, slack, (variant, batch, m, n, k, activation))
    assert torch.equal(first, again), variant
    return variant


def built_from_cuda(kernel, dtype):
    manifest = json.loads(Path(BUNDLE, "manifest.json").read_text())
    variants = manifest["kernels"][kernel]["variants"]
    return {
        v["id"]
        for v in variants
        if v["implementation"] not in NOT_IN_CUDA and v["types"]["T"] == dtype
    }


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float8_e4m3fn"])
def test_random_products_reach_every_variant(lib, torch, name):
    rng, dtype = random.Random(0), getattr(torch, name)
    unseen = built_from_cuda("matmul", name)
    memory = torch.empty(2**27, device="cuda", dtype=dtype)  # to ask which variant would run
    for number in range(8000):
        step = rng.choice([1, 16, 64])
        powers = ((2, 10), (4, 10), (3, 10)) if number < 20 else ((5, 12), (7, 12), (5, 12.5))
        m, n, k = (round(2 ** rng.uniform(*ends)) for ends in powers)
        batch, n, k = rng.choice([1, 1, 2, 3]), step * (n // step + 1), step * (k // step + 1)
        sizes, is_transposed = (batch, m, n, k), rng.random() < 0.5
        a, b = (memory[: batch * rows * k].view(batch, rows, k) for rows in (m, n))
        b = b.mT if is_transposed else b.view(batch, k, n)
        if number < 20 or lib.matmul.explain(a, b).variant in unseen:
            unseen.discard(check_product(lib, torch, rng, dtype, *sizes, is_transposed))
        elif not unseen:
            break
    assert not unseen


@pytest.mark.parametrize("name", ["bfloat16", "float16"])
def test_random_convolutions_reach_every_variant(lib, torch, name):
    rng, dtype = random.Random(0), getattr(torch, name)
    unseen = built_from_cuda("conv2d", name)
    for number in range(3000):
        groups, cg, kg = (
            rng.choice([1, 1, 3]),
            rng.choice([1, 3, 24, 64, 136]),
            rng.choice([1, 5, 56, 128, 248]),
        )
        if number % 10 == 0:
            groups, cg, kg = 8 * rng.randint(1, 9), 1, 1
        h, w, r, s = *(rng.randint(7, 70) for _ in "hw"), *(rng.randint(1, 4) for _ in "rs")
        pairs = [(rng.randint(*ends), rng.randint(*ends)) for ends in ((1, 3), (0, 4), (1, 2))]
        x = torch.randn(rng.choice([1, 3, 16]), h, w, cg * groups, device="cuda", dtype=dtype)
        weight = torch.randn(kg * groups, r, s, cg, device="cuda", dtype=dtype)
        bias = rng.choice([None, torch.randn(len(weight), device="cuda", dtype=dtype)])
        heights, widths = zip(*pairs, strict=True)
        arguments, activation = (
            (x, weight, bias, *heights, groups, *widths),
            rng.choice(ACTIVATIONS),
        )
        variant = lib.conv2d.explain(*arguments, activation=activation).variant
        if number < 20 or variant in unseen:
            exact = (each.double().permute(0, 3, 1, 2) for each in (x, weight))
            with torch.backends.cudnn.flags(enabled=False):
                sums = torch.conv2d(*exact, None, *pairs, groups).permute(0, 2, 3, 1)
            wanted = finished(torch, sums, bias, activation)
            for _ in range(2):  # the second goes through the extension
                got = lib.conv2d(*arguments, activation=activation)
                what = variant, x.shape, weight.shape, pairs
                assert_rounded(torch, got, wanted, 1e-4 * (r * s * cg) ** 0.5, what)
            unseen.discard(variant)
        elif not unseen:
            break
    assert not unseen


def test_float8_sums_are_as_exact_as_those_of_cublas(lib, torch):
    # With positive terms, an accumulator that is too narrow falls behind.
    a, b = torch.rand(2, 2048, 16384, device="cuda").to(torch.float8_e4m3fn)
    one, exact = torch.ones((), device="cuda"), a.double() @ b.double().T
    theirs = torch._scaled_mm(a, b.T, one, one, out_dtype=torch.bfloat16)
    assert (lib.matmul(a, b.T) - exact).norm() <= 1.02 * (theirs - exact).norm()


@pytest.mark.parametrize(("m", "n"), [(16, 1024), (1024, 1024), (301, 1001)])
def test_a_call_that_starts_early_waits_for_its_inputs(lib, torch, m, n):
    x = torch.randn(m, n, device="cuda", dtype=torch.bfloat16)
    shift = torch.eye(n, device="cuda", dtype=torch.bfloat16).roll(1, 1)

    def chain():
        y = x
        for _ in range(100):
            y = lib.matmul(y, shift)
        return y

    assert torch.equal(chain(), x.roll(100, 1))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = chain()
    x.normal_()
    graph.replay()
    assert torch.equal(captured, x.roll(100, 1))


def test_a_nan_stays_in_its_group(lib, torch):
    for cg in (8, 64):
        x = torch.randn(2, 9, 9, 2 * cg, device="cuda", dtype=torch.bfloat16)
        x[..., cg:] = torch.nan
        weight = torch.randn(16, 3, 3, cg, device="cuda", dtype=torch.bfloat16)
        is_nan = lib.conv2d(x, weight, groups=2, activation="relu").isnan()
        assert is_nan[..., 8:].all() and not is_nan[..., :8].any()


@pytest.mark.parametrize("name", ["bfloat16", "float16"])
def test_random_attention_reaches_every_variant(lib, torch, name):
    rng, dtype = random.Random(0), getattr(torch, name)
    unseen = built_from_cuda("attention", name)
    for _ in range(80):
        batch, kv_heads, group = rng.randint(1, 6), rng.randint(1, 8), rng.choice([1, 3, 4])
        lq, lk = (rng.choice([1, rng.randint(2, 200), rng.randint(200, 1500)]) for _ in "qk")
        d, causal = rng.choice([64, 64, 64, 128, 128, 40, 80, 50]), rng.random() < 0.5
        q = torch.randn(batch, kv_heads * group, lq, d, device="cuda", dtype=dtype)
        k, v = torch.randn(2, batch, kv_heads, lk, d, device="cuda", dtype=dtype)
        scale = rng.choice([{}, {}, {"scale": 0.3}])
        wanted = torch.nn.functional.scaled_dot_product_attention(
            q.double(), k.double(), v.double(), is_causal=causal, enable_gqa=True, **scale
        )
        variant = lib.attention.explain(q, k, v, causal=causal, **scale).variant
        first, again = (lib.attention(q, k, v, causal=causal, **scale) for _ in range(2))
        slack = 2 * torch.finfo(dtype).eps  # the weights are rounded before they meet v
        assert_rounded(torch, first, wanted, slack, (variant, q.shape, k.shape, causal))
        assert torch.equal(first, again), variant
        unseen.discard(variant)
    assert not unseen


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("kernel", ["softmax", "layernorm", "rmsnorm"])
def test_random_rows_reach_every_variant(lib, torch, kernel, name):
    rng, dtype, functional = random.Random(0), getattr(torch, name), torch.nn.functional
    unseen = built_from_cuda(kernel, name)

    def anywhere(*shape):
        skipped = rng.choice([0, 0, 0, 1, 3])
        values = torch.randn(skipped + torch.Size(shape).numel(), device="cuda", dtype=dtype)
        return values[skipped:].view(shape)

    for _ in range(150):
        step = rng.choice([1, 8])
        n = step * round(2 ** rng.uniform(3, 20.5) / step)
        x = anywhere(rng.randint(1, 1 + min(600, 2**22 // n)), n).mul_(3).add_(5)
        count = {"softmax": 0, "rmsnorm": 1, "layernorm": 2}[kernel]
        others = [anywhere(n) if rng.random() < 0.7 else None for _ in range(count)]
        exact = [each if each is None else each.double() for each in others]
        if kernel == "softmax":
            x[:, 1 :: rng.randint(2, 9)] = -torch.inf
            wanted = x.double().softmax(-1)
            slack = 5e-6 * wanted + torch.finfo(dtype).tiny * torch.finfo(dtype).eps
        elif kernel == "layernorm":
            wanted, slack = functional.layer_norm(x.double(), [n], *exact), 1e-5
        else:
            wanted, slack = functional.rms_norm(x.double(), [n], *exact, 1e-6), 1e-5
        out = rng.choice([x, anywhere(*x.shape), torch.empty_like(x)])
        variant = lib[kernel].explain(x, *others, out=out).variant
        lib[kernel](x, *others, out=out)
        assert_rounded(torch, out, wanted, slack, (variant, x.shape))
        unseen.discard(variant)
    assert not unseen


@pytest.mark.parametrize(
    ("name", "size"), [("float16", 2e4), ("bfloat16", 300), ("bfloat16", 1e15)]
)
@pytest.mark.parametrize("d", [64, 128, 50])
def test_attention_with_large_scores(lib, torch, name, size, d):
    """q and k are whole multiples of a power of two, so that the scores are exact in float32."""
    dtype, unit = getattr(torch, name), 2.0 ** math.floor(math.log2(size / 3))
    shapes = [(1, 1, 16, 16), (1, 2, 1, 3000), (3, 16, 300, 300), (4, 32, 1100, 400)]
    for (batch, heads, lq, lk), causal, sign in itertools.product(
        shapes, (False, True), (1, -1, 0)
    ):
        q, k = (torch.randint(-3, 4, (batch, heads, n, d), device="cuda") * unit for n in (lq, lk))
        q, k = (sign * q.abs(), k.abs()) if sign else (q, k)
        q[:, :, 1::3] /= unit**2  # ordinary rows beside them
        v = torch.randn(k.shape, device="cuda", dtype=dtype)
        q, k = q.to(dtype), k.to(dtype)
        scores = q.double() @ k.double().mT / 8  # torch's own would round q, and so break ties
        if causal:
            scores.masked_fill_(scores.new_ones(lq, lk).triu(1).bool(), -torch.inf)
        wanted = scores.softmax(-1) @ v.double()
        got = lib.attention(q, k, v, 0.125, causal=causal)
        assert_rounded(torch, got, wanted, 2 * torch.finfo(dtype).eps, (q.shape, causal, sign))
        same = torch.full_like(k, size)
        assert (lib.attention(same[:, :, :1], same, torch.ones_like(v), causal=causal) == 1).all()


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("n", [3, 24, 131, 768, 5001, 131072, 250001, 262144, 300001, 2**24 + 1])
def test_rows_whose_mean_is_far_larger_than_their_spread(lib, torch, name, n):
    dtype, functional = getattr(torch, name), torch.nn.functional
    values = torch.tensor([1234.567, -0.1, 60000, 1e36 if name != "float16" else 7], device="cuda")
    constant = values[:, None].expand(4, n).to(dtype).contiguous()
    assert not lib.layernorm(constant).any()
    assert_rounded(
        torch,
        lib.rmsnorm(constant[:3]),
        functional.rms_norm(constant[:3].double(), [n], eps=1e-6),
        1e-6,
        n,
    )
    x = torch.randn(6, n, device="cuda")
    x[::2] += torch.tensor([[50], [-3000], [4e4]], device="cuda")
    x = x.to(dtype)
    assert_rounded(torch, lib.layernorm(x), functional.layer_norm(x.double(), [n]), 1e-5, n)
