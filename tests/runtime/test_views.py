"""Arrays of any rank and with any strides, against NumPy."""

import itertools
import random
import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from calling import Foreign
from kernmill_runtime import ArgumentValueError
from kernmill_runtime.expressions import parse
from kernmill_runtime.layouts import ArrayLayout, layouts_to_try
from kernmill_runtime.signature import Argument, Signature
from support import CHECKOUT

GAP = -777.0


@pytest.fixture(scope="module")
def built(shared_project):
    shared_project.copy_in(CHECKOUT / "tests/projects/views")
    shared_project.run()
    return shared_project


@pytest.fixture
def lib(built, call_path):
    return built.load()


def numbers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


def scattered(rng, shape, reverses=True):
    """A random view, and the memory that it is cut from: permuted, padded, stepped or reversed."""
    order = list(range(len(shape)))
    if rng.random() < 0.4:
        rng.shuffle(order)
    steps = [rng.choice([1, 1, 1, 2, -1 if reverses else 1]) for _ in shape]
    starts = [rng.choice([0, 0, 1]) for _ in shape]
    held = [start + abs(step) * n for start, step, n in zip(starts, steps, shape, strict=True)]
    memory = np.full([held[axis] for axis in order], GAP, np.float32)
    view = memory.transpose(np.argsort(order).astype(int))
    view = view[(*(slice(start, None) for start in starts), ...)]
    view = view[(*(slice(None, None, step) for step in steps), ...)]
    view[...] = np.random.default_rng(rng.randrange(99)).integers(-4, 5, shape)
    return view, memory


def matmul_shapes(rng, most_leading):
    m, n, k = rng.choices((1, 2, 3), k=3)
    leading = rng.choices((1, 2, 3), k=rng.randint(0, most_leading))

    def own():
        return [rng.choice([n, n, 1]) for n in leading[rng.randint(0, len(leading)) :]]

    return (
        (k,) if rng.random() < 0.2 else (*own(), m, k),
        (k,) if rng.random() < 0.2 else (*own(), k, n),
    )


def wrapper(framework):
    return pytest.importorskip("torch").from_numpy if framework == "torch" else framework


@pytest.mark.parametrize(
    "framework",
    [np.asarray, Foreign, pytest.param("torch", marks=pytest.mark.slow)],
    ids=["numpy", "dlpack", "torch"],
)
def test_random_products(lib, framework):
    rng, wrap = random.Random(0), wrapper(framework)
    for _ in range(80):
        a, b = (scattered(rng, shape, framework != "torch")[0] for shape in matmul_shapes(rng, 5))
        wanted = np.asarray(a @ b)
        for kernel in (lib.product, lib.dense):
            out, memory = scattered(rng, wanted.shape, framework != "torch")
            kernel(wrap(a), wrap(b), out=wrap(out))
            assert np.array_equal(out, wanted)
            assert (memory != GAP).sum() == wanted.size
            made = np.from_dlpack(kernel(wrap(a), wrap(b)))
            assert np.array_equal(made, wanted) and made.flags.c_contiguous
        if wanted.ndim <= 3 + (a.ndim > 1) + (b.ndim > 1):
            assert lib.product.explain(wrap(a), wrap(b), out=wrap(out)).copied == ()


def test_random_rows(lib):
    rng = random.Random(1)
    for _ in range(100):
        shape = rng.choices((1, 2, 3), k=rng.randint(1, 4))
        (x, _), (total, memory), (out, _) = (scattered(rng, shape) for _ in range(3))
        y = scattered(rng, shape[rng.randrange(len(shape)) :])[0]
        y = np.broadcast_to(y, shape) if rng.random() < 0.3 else y
        wanted = x + y, total + x
        out = rng.choice([out, x, None])
        assert np.array_equal(lib.rows(x, y, total, out=out), wanted[0])
        assert np.array_equal(total, wanted[1])
        assert (memory != GAP).sum() == total.size


def test_calls_that_differ_only_in_their_strides(lib):
    memory = numbers(8, 8)
    views = [memory[:4, :4], memory[::2, :4], memory[:4, :4].T, memory[:4, :4].copy()]
    views += [views[-1].T, views[-1][::-1], np.broadcast_to(memory[0, :4], (4, 4))]
    for _, a, b in itertools.product(range(2), views, views):
        out = np.ones((4, 4), np.float32)
        assert np.array_equal(lib.product(a, b, out=out), a @ b)
        assert np.array_equal(lib.product(a, b, out=out.T), a @ b)


def test_transposed_follows_the_unit_stride(lib):
    memory, b = numbers(8, 8), numbers(4, 2)
    for a, transposed in [(memory[:4, :4], ()), (memory[:4, :4].T, ("a",)), (memory[::2, ::2], ())]:
        explained = lib.product.explain(a, b)
        assert (explained.transposed, explained.copied) == (transposed, ())


def test_the_fewest_bytes_are_copied_and_counted(built):
    rows = built.load(counters=True).rows

    def copied(x, y, total):
        wanted = x + y
        assert np.array_equal(rows(x, y, total), wanted)
        return rows.explain(x, y, total).copied, rows.counters(reset=True).copied

    x, total, wide = numbers(4, 6, 8), numbers(4, 6, 8), numbers(4, 6, 16)
    assert copied(wide[..., :8], numbers(8), wide.copy()[..., 8:]) == ((), 0)
    assert copied(x, numbers(16)[::2], total) == (("y",), 8 * 4)  # not expanded
    assert copied(x, numbers(6, 8), total) == (("y",), x.nbytes)  # only expanded do its axes merge
    assert copied(numbers(4, 7, 8)[:, 1:], x, total) == (("x",), x.nbytes)
    assert copied(wide[..., 1:9], x, total) == (("x",), x.nbytes)  # for its alignment
    assert copied(x, x, wide[..., ::2]) == (("total",), 2 * x.nbytes)
    rows(x, x, wide[..., ::2])
    calls, _, moved, _ = counters = rows.counters()
    assert (calls, moved) == (1, 5 * x.nbytes)
    assert repr(counters).endswith(f", copied={2 * x.nbytes})")


def test_explain_names_the_guard_that_causes_a_copy(lib):
    x = numbers(4, 6, 8)
    assert lib.rows.explain(x, x, x.copy()).why_copied is None
    told = str(lib.rows.explain(numbers(4, 7, 8)[:, 1:], x, x.copy()))
    assert "without a copy, no variant takes this call" in told
    assert re.search(r"needs `leading_size\(\w+, 1\) == 1`", told)  # all merge together


def test_many_views_have_few_layouts_to_try():
    names = [f"x{number}" for number in range(20)]
    tensors = [Argument(name, "input", "float32", (parse("n"),), is_strided=True) for name in names]
    arrays = [ArrayLayout(name, (8,), (2,), 4) for name in names]
    tried = layouts_to_try(Signature(tensors, {}, ()), arrays, None)
    copied = [[name for name in names if each[name].copy_shape] for each in tried]
    assert len(copied) < 200
    assert (copied[0], sorted(copied[1:21]), copied[-1]) == ([], sorted([n] for n in names), names)


def test_strides_that_are_no_whole_elements(lib):
    records = np.zeros((3, 4), [("value", np.float32), ("flag", np.uint8)])
    records["value"], b = numbers(3, 4), numbers(4, 2)
    assert lib.product.explain(records["value"], b).copied == ("a",)
    assert np.array_equal(lib.product(records["value"], b), numbers(3, 4) @ b)


@pytest.mark.parametrize(
    ("a", "b"), [((0, 2, 3), (3, 4)), ((2, 0, 1, 3), (1, 3, 4)), ((5, 0, 3), (3,)), ((0,), (0,))]
)
def test_empty_axes(lib, a, b):
    a, b = numbers(*a), numbers(*b)
    assert np.array_equal(lib.product(a, b), a @ b)


def test_an_unverified_size_of_zero_is_refused_with_the_shape_to_add(lib):
    with pytest.raises(ArgumentValueError) as caught:
        lib.dense(numbers(2, 5, 3, 0), numbers(0, 4))
    assert str(caught.value).endswith("add this to `shapes`: - {batch: 10, m: 3, k: 0, n: 4}")


def test_self_overlap_is_exact(lib):
    rng, memory = random.Random(2), np.zeros(200, np.float32)
    outcomes = set()
    for _ in range(150):
        shape, steps = rng.choices((2, 3), k=3), rng.choices(range(1, 12), k=3)
        out = as_strided(memory, shape, [4 * step for step in steps])
        overlaps = len({np.dot(index, steps) for index in np.ndindex(*shape)}) < out.size
        a, b = numbers(*shape[:2], 2), numbers(2, shape[2])
        outcomes.add(overlaps)
        if overlaps:
            with pytest.raises(ArgumentValueError, match="its own elements overlap"):
                lib.product(a, b, out=out)
        else:
            assert np.array_equal(lib.product(a, b, out=out), a @ b)
    assert outcomes == {False, True}


def test_views_of_one_array_may_interleave_but_not_meet(lib):
    memory = numbers(4, 12)
    x, y, total = memory[:, :4], memory[:, 4:8], memory[:, 8:]
    wanted = x + y
    assert np.array_equal(lib.rows(x, y, total, out=x), wanted)
    with pytest.raises(ArgumentValueError, match="total is written, but overlaps y"):
        lib.rows(x, y, memory[:, 7:11])
    with pytest.raises(ArgumentValueError, match="it may be that very array, but no other part"):
        lib.rows(x, y, total, out=x.T)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (
            [(2, 3, 4), (5, 4, 2)],
            "b of shape (5, 4, 2) has the leading axes (5,), which cannot be broadcast against "
            "(2,), those of a of shape (2, 3, 4)",
        ),
        ([(2, 3, 4), (5, 2)], "b has shape (5, 2), but float32[*batch, k, n?] is (4, 2), with k"),
        ([(), (3,)], "a must be float32[*batch, m?, k], but has shape ()"),
        ([(2, 3, 4), (4,), (3,)], "out of shape (3,) has the leading axes (), which must be (2,)"),
        ([(3, 4), (4, 2), (2,)], "a of shape (3, 4) has the axis m, but out of shape (2,) lacks"),
    ],
)
def test_errors_name_the_shapes_that_were_passed(lib, shapes, message):
    with pytest.raises(ArgumentValueError) as caught:
        lib.product(**dict(zip(("a", "b", "out"), (numbers(*s) for s in shapes), strict=False)))
    assert message in str(caught.value)


def test_leading_axes_must_agree_and_not_only_their_product(lib):
    with pytest.raises(ArgumentValueError, match=r"leading axes \(3, 2\), which must be \(2, 3\)"):
        lib.rows(numbers(2, 3, 4), numbers(4), numbers(3, 2, 4))
    with pytest.raises(ArgumentValueError, match=r"x of shape \(1, 4\) .* must be \(3,\)"):
        lib.rows(numbers(1, 4), numbers(3, 4), numbers(1, 4))


@pytest.mark.slow
def test_output_shapes_stay_symbolic(built):
    torch = pytest.importorskip("torch")
    from torch.fx.experimental.proxy_tensor import make_fx

    signature = built.load().product._resolver.catalog.signature

    def empty_product(a, b):
        shapes = signature.output_shapes({"a": tuple(a.shape), "b": tuple(b.shape)}, {}, {})
        return torch.empty(shapes["out"])

    for traced, called in [
        ([(2, 1, 3, 4), (5, 4, 6)], [(7, 1, 8, 9), (3, 9, 2)]),
        ([(2, 3, 4), (2, 4, 5)], [(6, 7, 8), (6, 8, 9)]),
        ([(2, 3, 4), (4,)], [(5, 6, 7), (7,)]),
    ]:
        graph = make_fx(empty_product, tracing_mode="symbolic")(*map(torch.ones, traced))
        a, b = map(torch.ones, called)
        assert graph(a, b).shape == (a @ b).shape


@pytest.mark.slow
def test_torch_views_that_are_not_what_their_memory_holds(lib):
    torch = pytest.importorskip("torch")
    a, b = torch.from_numpy(numbers(6, 8)).clone(), torch.from_numpy(numbers(4, 2))
    view = a[::2, :4]
    assert torch.equal(lib.product(view, b), view @ b)
    assert torch.equal(lib.product(torch._neg_view(view), b), -view @ b)
    a.untyped_storage().resize_(4 * 35)  # the view ends at element 36
    with pytest.raises(ArgumentValueError, match="needs 144 bytes, but its storage has 140"):
        lib.product(view, b)


def test_help(lib):
    text = lib.product.__doc__
    assert "out: float32[*batch, m?, n?], allocated if left out, may have any strides" in text
    assert "*batch stands for any number of axes" in text
    assert "The axis n may be left out" in text
