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
    return without_target(variant)


def without_target(variant):
    """A bundle may have one variant for both sm_90 and sm_90a, of which only one ever runs."""
    return variant.removesuffix("-sm_90a").removesuffix("-sm_90")


def built_from_cuda(kernel, dtype):
    manifest = json.loads(Path(BUNDLE, "manifest.json").read_text())
    variants = manifest["kernels"][kernel]["variants"]
    return {
        without_target(v["id"])
        for v in variants
        if v["implementation"] not in NOT_IN_CUDA and v["types"]["T"] == dtype
    }


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float8_e4m3fn"])
def test_random_products_reach_every_variant(lib, torch, name):
    rng, dtype = random.Random(0), getattr(torch, name)
    unseen = {each for each in built_from_cuda("matmul", name) if not each.startswith("vector")}
    memory = torch.empty(2**27, device="cuda", dtype=dtype)  # to ask which variant would run
    for number in range(8000):
        step = rng.choice([1, 16, 64])
        powers = ((2, 10), (4, 10), (3, 10)) if number < 20 else ((5, 12), (7, 12), (5, 12.5))
        m, n, k = (round(2 ** rng.uniform(*ends)) for ends in powers)
        batch, n, k = rng.choice([1, 1, 2, 3]), step * (n // step + 1), step * (k // step + 1)
        sizes, is_transposed = (batch, m, n, k), rng.random() < 0.5
        a, b = (memory[: batch * rows * k].view(batch, rows, k) for rows in (m, n))
        b = b.mT if is_transposed else b.view(batch, k, n)
        if number < 20 or without_target(lib.matmul.explain(a, b).variant) in unseen:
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
        if number < 20 or without_target(variant) in unseen:
            exact = (each.double().permute(0, 3, 1, 2) for each in (x, weight))
            with torch.backends.cudnn.flags(enabled=False):
                sums = torch.conv2d(*exact, None, *pairs, groups).permute(0, 2, 3, 1)
            wanted = finished(torch, sums, bias, activation)
            for _ in range(2):  # the second goes through the extension
                got = lib.conv2d(*arguments, activation=activation)
                what = variant, x.shape, weight.shape, pairs
                assert_rounded(torch, got, wanted, 1e-4 * (r * s * cg) ** 0.5, what)
            unseen.discard(without_target(variant))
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
        unseen.discard(without_target(variant))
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
        unseen.discard(without_target(variant))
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


def view_of(torch, rng, shape, dtype, step, may_broadcast=True):
    """Random values in a view whose other axes are permuted, sliced and broadcast at random.

    Rows start at multiples of `step` elements, and NaN lies in the gaps between them.
    """
    *outer, last = shape
    held = [1 if may_broadcast and rng.random() < 0.15 else size for size in outer[:-1]]
    held += outer[-1:]
    order = rng.sample(range(len(held)), len(held)) if rng.random() < 0.6 else range(len(held))
    starts = [rng.choice([0, 0, 0, 1]) for _ in held] + [step * rng.choice([0, 0, 1])]
    whole = [held[axis] + starts[axis] for axis in order]
    width = starts[-1] + step * (-(-last // step) + rng.choice([0, 0, 1]))
    memory = torch.full((*whole, width), torch.nan, device="cuda").to(dtype)
    view = memory.permute(*map(order.index, range(len(held))), -1)
    view = view[tuple(slice(at, at + size) for at, size in zip(starts, [*held, last], strict=True))]
    view.copy_(torch.randn(view.shape, device="cuda").to(dtype))
    return view.expand(shape)


def check_view_call(torch, kernel, inputs, out, wanted, slack, **options):
    """Returns the variant, which must be right, copy nothing, and write nothing but `out`."""
    explained = kernel.explain(*inputs, out=out, **options)
    tensors = [each for each in (*inputs, out) if torch.is_tensor(each)]
    what = explained.variant, [(tuple(each.shape), each.stride()) for each in tensors], options
    assert not explained.copied, what
    for _ in range(1 if out is inputs[0] else 2):  # the second goes through the extension
        got = kernel(*inputs, out=out, **options)
        assert got.shape == wanted.shape, what
        assert_rounded(torch, got, wanted, slack, what)
    if out is not None and out._base is not None:
        assert int((~out._base.isnan()).sum()) == out.numel(), what
    return explained.variant


def implementation_of(variant):
    return variant.partition("-")[0]


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_products_of_views(lib, torch, name):
    rng, dtype, seen = random.Random(0), getattr(torch, name), set()
    for _ in range(100):
        step = rng.choice([16, 16, 16, 1])
        batch = [rng.randint(1, 4) for _ in range(rng.randint(0, 3))]
        m = rng.choice([1, 3, 70, 200, 333])
        n, k = (rng.choice([rng.randint(2, 300), *[16 * rng.randint(1, 40)] * 4]) for _ in "nk")
        b_batch = [rng.choice([size, size, 1]) for size in batch][rng.choice([0, 0, 1, 3]) :]
        a = view_of(torch, rng, (*batch, m, k), dtype, step)
        if dtype.itemsize == 1 or rng.random() < 0.5:
            b = view_of(torch, rng, (*b_batch, n, k), dtype, step).mT
        else:
            b = view_of(torch, rng, (*b_batch, k, n), dtype, step)
        bias = rng.choice([None, torch.randn(n, device="cuda").bfloat16()])
        wanted = finished(torch, a.double() @ b.double(), bias, "relu")
        out = rng.choice([None, view_of(torch, rng, wanted.shape, torch.bfloat16, step, False)])
        slack = (4e-3 if dtype.itemsize == 1 else 1e-4) * k**0.5
        variant = check_view_call(
            torch, lib.matmul, (a, b, bias), out, wanted, slack, activation="relu"
        )
        seen.add(implementation_of(variant))
    assert seen >= ({"hopper8", "tiled"} if dtype.itemsize == 1 else {"hopper", "padded"})


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((72,), (72,)),
        ((72,), (72, 40)),
        ((50, 72), (72,)),
        ((72,), (3, 72, 40)),
        ((2, 3, 50, 72), (72,)),
        ((50, 72), (2, 3, 72, 40)),
        ((2, 1, 50, 72), (3, 72, 40)),
        ((2, 3, 4, 5, 9, 72), (2, 3, 4, 5, 72, 40)),
    ],
)
def test_products_of_any_rank(lib, torch, left, right):
    a, b = (torch.randn(shape, device="cuda", dtype=torch.float16) for shape in (left, right))
    check_view_call(torch, lib.matmul, (a, b), None, a.double() @ b.double(), 1e-3)


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float8_e4m3fn"])
def test_matrices_times_a_vector(lib, torch, name):
    rng, dtype = random.Random(0), getattr(torch, name)
    for _ in range(20):
        k, step = round(2 ** rng.uniform(0, 16)), rng.choice([16, 16, 1])
        a = view_of(torch, rng, [*(rng.randint(1, 9) for _ in range(3)), k], dtype, step)
        b = view_of(torch, rng, [k], dtype, step)
        wanted = a.double() @ b.double()
        variant = check_view_call(torch, lib.matmul, (a, b), None, wanted, 1e-5 * k**0.5)
        assert implementation_of(variant) == "vector"


@pytest.mark.parametrize(("batch", "tokens"), [(64, 1), (40, 25), (4, 300)])
@pytest.mark.parametrize("n", [1024, 1001])
def test_a_batch_with_one_weight_is_one_tall_product(lib, torch, batch, tokens, n):
    x = torch.randn(batch, tokens, 2, 768, device="cuda", dtype=torch.bfloat16)[:, :, 1]
    weight = torch.randn(n, 768, device="cuda", dtype=torch.bfloat16).T
    wanted = x.double() @ weight.double()
    variant = check_view_call(torch, lib.matmul, (x, weight), None, wanted, 3e-3)
    assert variant == lib.matmul.explain(x.flatten(0, 1), weight).variant


def exact_attention(torch, q, k, v, causal):
    return torch.nn.functional.scaled_dot_product_attention(
        q.double(), k.double(), v.double(), is_causal=causal, enable_gqa=True
    )


def test_attention_of_views(lib, torch):
    rng, dtype, seen = random.Random(0), torch.bfloat16, set()
    for _ in range(100):
        batch, kv_heads, group = rng.randint(1, 4), rng.randint(1, 4), rng.choice([1, 3, 4, 8])
        lq = rng.choice([1, rng.randint(2, 8), rng.randint(9, 64), rng.randint(65, 700)])
        lk = rng.choice([rng.randint(1, 200), rng.randint(500, 1500)])
        d, causal = rng.choice([64, 64, 128, 128, 40, 50]), rng.random() < 0.3
        step = rng.choice([8] * 9 + [1])
        q = view_of(torch, rng, (batch, kv_heads * group, lq, d), dtype, step)
        k, v = (view_of(torch, rng, (batch, kv_heads, lk, d), dtype, step) for _ in "kv")
        if rng.random() < 0.15:
            k, v = (each[:, :1].expand(-1, kv_heads * group, -1, -1) for each in (k, v))
        out = rng.choice([None, view_of(torch, rng, q.shape, dtype, step, False)])
        wanted, slack = exact_attention(torch, q, k, v, causal), 2 * torch.finfo(dtype).eps
        variant = check_view_call(
            torch, lib.attention, (q, k, v), out, wanted, slack, causal=causal
        )
        assert implementation_of(variant) == "hopper" or d % 8 or step == 1
        seen.add(implementation_of(variant))
    assert seen == {"hopper", "tiled"}


@pytest.mark.parametrize(
    ("batch", "tokens", "d", "causal"),
    [(4, 1100, 64, True), (3, 500, 128, False), (2, 5, 128, False), (50, 33, 64, False)],
)
def test_attention_on_slices_of_one_projection(lib, torch, batch, tokens, d, causal):
    qkv = torch.randn(batch, tokens, 32 + 4 + 4, d, device="cuda", dtype=torch.float16)
    q, k, v = qkv.transpose(1, 2).split([32, 4, 4], 1)
    out = torch.empty(batch, tokens, 32, d, device="cuda", dtype=torch.float16).transpose(1, 2)
    wanted, slack = exact_attention(torch, q, k, v, causal), 2 * torch.finfo(torch.float16).eps
    variant = check_view_call(torch, lib.attention, (q, k, v), out, wanted, slack, causal=causal)
    assert implementation_of(variant) == "hopper"


@pytest.mark.parametrize("d", [64, 50])
def test_keys_whose_scores_are_minus_infinity_are_ignored(lib, torch, d):
    q = torch.rand(1, 2, 3, d, device="cuda").half() + 1
    k, v = torch.randn(2, 1, 2, 2000, d, device="cuda").half()
    k[:, :, :1500, 0] = -torch.inf
    wanted = exact_attention(torch, q, k[:, :, 1500:], v[:, :, 1500:], False)
    assert_rounded(torch, lib.attention(q, k, v), wanted, 2e-3, d)


@pytest.mark.parametrize("name", ["bfloat16", "float32"])
@pytest.mark.parametrize("kernel", ["softmax", "layernorm", "rmsnorm"])
def test_rows_of_views(lib, torch, kernel, name):
    rng, dtype, functional = random.Random(0), getattr(torch, name), torch.nn.functional
    seen = set()
    for number in range(60):
        step = rng.choice([1, 8])
        n = step * round(2 ** rng.uniform(3, 17) / step) if number else 300001
        shape = [rng.randint(1, 12 if n < 5000 else 3) for _ in range(number % 4)] + [n]
        is_in_place = rng.random() < 0.3
        x = view_of(torch, rng, shape, dtype, step, not is_in_place)
        out = (
            x if is_in_place else rng.choice([None, view_of(torch, rng, shape, dtype, step, False)])
        )
        weight = torch.randn(n, device="cuda", dtype=dtype)
        if kernel == "softmax":
            inputs, wanted = (x,), x.double().softmax(-1)
        elif kernel == "layernorm":
            inputs, wanted = (x, weight), functional.layer_norm(x.double(), [n], weight.double())
        else:
            exact = x.double(), [n], weight.double(), 1e-6
            inputs, wanted = (x, weight), functional.rms_norm(*exact)
        slack = 5e-6 * wanted if kernel == "softmax" else 1e-5
        variant = check_view_call(torch, lib[kernel], inputs, out, wanted, slack)
        seen.add(implementation_of(variant))
    assert seen >= {"single", "elements", "passes"}


def test_views_that_span_more_than_32_bits(lib, torch):
    memory = torch.empty(2**31 + 2**14, device="cuda", dtype=torch.bfloat16)
    memory = memory.as_strided((2, 8192), (2**31 + 64, 1))
    for skipped in (0, 1):
        x = memory[:, skipped : skipped + 4096].normal_().unflatten(1, (64, 64))
        exact = x.double()
        check_view_call(torch, lib.softmax, (x,), None, exact.softmax(-1), 1e-5)
        check_view_call(torch, lib.matmul, (x, x.mT), None, exact @ exact.mT, 1e-3)
    q = memory[:, :4096].view(2, 2, 32, 64)
    wanted = exact_attention(torch, q, q, q, False)
    check_view_call(torch, lib.attention, (q, q, q), None, wanted, 2**-6)
