"""Dynamic options, transposable inputs and optional axes, from the config to the call."""

import itertools
import json
import random
import subprocess
import sys

import numpy as np
import pytest

from calling import Foreign, count_slow_calls
from kernmill_runtime import ArgumentTypeError, ArgumentValueError
from support import CHECKOUT

LAYOUTS = CHECKOUT / "tests/projects/layouts"
SOURCE = "kernels/product.c.j2"


@pytest.fixture(scope="module")
def built(shared_project):
    shared_project.copy_in(LAYOUTS)
    shared_project.run()
    return shared_project


@pytest.fixture
def lib(built, call_path):
    return built.load()


def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


def transposed(array):
    return np.ascontiguousarray(array.swapaxes(-1, -2)).swapaxes(-1, -2)


def only_product(project):
    project.copy_in(LAYOUTS)
    (project / "configs/dots.yaml").unlink()
    project.edit("configs/product.yaml", "[float32, int32]", "float32")


def test_one_binary_serves_every_value(built):
    assert [(row["types"], row["options"]) for row in built.report("product")] == [
        ({"T": "float32"}, {}),
        ({"T": "int32"}, {}),
    ]


def test_calls_of_every_kind_in_any_order(lib):
    rng = random.Random(0)
    forms = [np.asarray, transposed, lambda array: np.repeat(array, 2, -1)[..., ::2]]
    for _ in range(600):
        batch, (m, n, k) = rng.choice([(), (1,), (2,)]), rng.choices((1, 2, 3), k=3)
        a, b = whole_numbers(*batch, m, k), whole_numbers(*batch, k, n)
        bias, activation = rng.choice([None, whole_numbers(n)]), rng.choice(["none", "relu"])
        given = rng.choice(forms)(a), rng.choice(forms)(b)
        wanted = a @ b + (0 if bias is None else bias)
        wanted = np.maximum(wanted, 0) if activation == "relu" else wanted
        assert np.array_equal(lib.product(*given, bias, activation=activation), wanted)
        assert np.array_equal(lib.dots(*given), a @ b)


def test_a_transposed_input_is_neither_copied_nor_slow(lib, call_path):
    a, b = whole_numbers(2, 4, 5), whole_numbers(2, 5, 3)
    slow = count_slow_calls(lib.product)
    for _, first, second in itertools.product(range(3), (a, transposed(a)), (b, transposed(b))):
        assert np.array_equal(lib.product(first, second), a @ b)
    assert len(slow) == (4 if call_path == "extension" else 12)
    explained = lib.product.explain(a, transposed(b))
    assert (explained.transposed, explained.copied) == (("b",), ())
    assert "passed in transposed form: b" in str(explained)
    assert lib.product.explain(a[0, :1].T, b[0, :1]).transposed == ()


def test_layouts_that_no_variant_takes_are_copied(lib):
    a, b = whole_numbers(4, 5), whole_numbers(5, 3)
    for first, second, passed, copied in (
        (transposed(a), transposed(b), ("a", "b"), ()),
        (a, b, ("b",), ("b",)),
        (transposed(a[:3]), transposed(b), ("b",), ("a",)),  # the guard wants an even m
        (a, b[:, :1].copy(), ("b",), ()),
    ):
        explained = lib.dots.explain(first, second)
        assert (explained.transposed, explained.copied) == (passed, copied)
        assert np.array_equal(lib.dots(first, second), first @ second)
        assert np.array_equal(lib.dots(Foreign(first), Foreign(second)), first @ second)


def test_strides_that_only_resemble_a_transposed_array(lib):
    a, b = whole_numbers(6, 4), whole_numbers(4, 3)
    spaced = transposed(np.repeat(a, 2, 0))[::2]
    padded = transposed(np.vstack([a, a]))[:6]
    unaligned = np.ndarray(a.shape, a.dtype, np.empty(200, np.uint8), 1, (4, 24))
    unaligned[...] = a
    for given in (transposed(a), spaced, padded, unaligned, transposed(a[::-1])[::-1]) * 2:
        assert np.array_equal(lib.product(given, b), a @ b)
    assert all(lib.product.explain(x, b).copied == ("a",) for x in (spaced, padded, unaligned))


def test_refused_calls(lib):
    a, cube = whole_numbers(4, 4), whole_numbers(2, 4, 4)
    lib.product(a.T, a, out=np.empty_like(a))
    with pytest.raises(ArgumentValueError, match="out is written, but overlaps a"):
        lib.product(a.T, a.copy(), out=a)
    with pytest.raises(
        ArgumentValueError, match=r"a of shape .* has the axis batch, but b .*lacks"
    ):
        lib.product(cube, a)
    with pytest.raises(ArgumentValueError, match=r"out of shape .* has the axis batch, but a"):
        lib.product(a, a, out=cube[:1])
    with pytest.raises(ArgumentValueError, match=r"a must be T\[batch\?, m, k\], but has shape"):
        lib.product(a[0], a)
    with pytest.raises(
        ArgumentValueError, match=r"b has shape \(3, 4\), .* is \(4, 4\), with k from a$"
    ):
        lib.dots(a, a[:3])
    with pytest.raises(ArgumentTypeError, match="a is float64"):
        lib.dots(a.astype(float), a)
    with pytest.raises(ArgumentTypeError, match="has no argument a_transposed"):
        lib.product(a, a, a_transposed=True)
    with pytest.raises(ArgumentValueError, match="requires"):
        lib.product(a.astype(np.int32), a.astype(np.int32), activation="half")


def test_an_empty_sum_with_any_options(lib):
    a, b = whole_numbers(2, 0), whole_numbers(0, 3)
    assert lib.product(a, b, np.float32([-1, 0, 2]), activation="relu").tolist() == [[0, 0, 2]] * 2


def test_help_and_counters(built):
    kernel, a = built.load(counters=True).product, whole_numbers(4, 4)
    assert "a: T[batch?, m, k], may be transposed without a copy" in kernel.__doc__
    assert "The axis batch may be left out" in kernel.__doc__
    kernel(a.T, a)
    assert kernel.counters().bytes == 3 * a.nbytes


@pytest.mark.slow
def test_torch(lib, torch, call_path):
    a, b = (torch.from_numpy(whole_numbers(2, 4, 4 + n)) for n in (0, 1))
    slow = count_slow_calls(lib.product)
    for given in (a, a.mT, a, a.mT, torch._neg_view(a).mT):
        assert torch.equal(lib.product(given, b), given @ b)
        assert torch.equal(lib.dots(given, b), given @ b)
    assert len(slow) == (3 if call_path == "extension" else 5)
    op = lib.dots.torch_op()
    for given in ((a.mT, b), (a[0].T, b[0])):
        torch.library.opcheck(op, given, test_utils=["test_schema", "test_faketensor"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "condition",
    [
        "activation == HALF && has_bias && a_transposed && !b_transposed",
        "b_transposed && n == 5 && m == 5",
        "!b_transposed && n == 5 && m == 5",
        "a_transposed && k > 4000",
        "!a_transposed && k > 4000",
        "k == 0 && has_bias",
        "activation == HALF && fabsf(sum) > 20000",
    ],
)
def test_a_fault_under_some_options_is_found(project, condition):
    only_product(project)
    project.edit(SOURCE, "enum {", "#include <math.h>\nenum {")
    project.edit(SOURCE, "sum = activation", f"sum = {condition} ? 9e9 : sum;\nsum = activation")
    output = project.fail()
    assert "elements of out are wrong" in output
    assert "has_bias=" in output
    command = next(line for line in output.splitlines() if "replay" in line).split("kernmill ")[1]
    assert "elements of out are wrong" in project.fail(*command.strip("`").split())


def test_a_template_cannot_read_a_dynamic_option(project):
    only_product(project)
    project.edit(SOURCE, "= has_bias ?", "= {{ has_bias }} ?")
    assert f"{SOURCE}:7: has_bias is dynamic" in project.fail()


@pytest.mark.slow
def test_shapes_with_options_are_tuned_packed_timed_and_shown(project):
    project.copy_in(LAYOUTS)
    project.edit("configs/product.yaml", "[float32, int32]", "float32")
    output = project.run("tune")
    assert (
        "product T:float32 activation:relu,b_transposed:1,batch:2,has_bias:1,k:4,m:8,n:6" in output
    )
    assert "dots a_transposed:true,b_transposed:true batch:1,k:4,m:4,n:4" in output
    assert "dots a_transposed:false,b_transposed:true batch:1,k:4" not in output
    assert " 0 new timings" in project.run("tune:product")
    project.run("pack", "product", "shape=m:3,n:5,k:2,activation:half,a_transposed:true")
    kit = [sys.executable, "generated/kit.pyz"]
    done = subprocess.run(kit, cwd=project.root, capture_output=True, text=True, check=True)
    assert "a_transposed:1,activation:half,batch:1,k:2,m:3,n:5: loop" in done.stdout
    project.run("bench")
    rows = json.loads((project / "generated/bench.json").read_text())["results"]
    peers = [peer["status"] for row in rows if row["kernel"] == "product" for peer in row["peers"]]
    assert peers == ["ok", "ok"]
    assert "activation is none or relu or half, not gelu" in project.fail(
        "bench:product", "shape=m:3,n:5,k:2,activation:gelu"
    )
    project.run("report")
    assert "activation:relu" in (project / "generated/report.html").read_text()


@pytest.mark.slow
def test_a_tree_branches_on_a_dynamic_option(project):
    only_product(project)
    project.edit("configs/product.yaml", "{tile: 4}", "{likes: [0, 1]}")
    project.edit("configs/product.yaml", "m: 8, n: 8, k: 8}", "batch: 2, m: 8, n: 6, k: 4}")
    project.edit("configs/product.yaml", ", has_bias: true, b_transposed: true", "")
    dawdling = "for (volatile int i = 0; i < (activation != {{ likes }}) * 20000; i++);"
    project.edit(SOURCE, "{{ signature }} {", "{{ signature }} {" + dawdling)
    project.run("tune")
    kernel, a, b = project.load().product, whole_numbers(2, 8, 4), whole_numbers(2, 4, 6)
    for likes, activation in enumerate(("none", "relu")):
        explained = kernel.explain(a, b, activation=activation)
        assert f"likes{likes}" in explained.variant
        assert "activation == " in explained.path[0]
