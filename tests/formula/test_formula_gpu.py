"""Formulas on an H100, with the tunables that are proposed, beside plain NumPy and torch."""

import math
import random
from functools import partial

import numpy as np
import pytest

import formula_numbers as numbers
from amd import ROUNDS
from formula_configs import TRITON, write
from needs import needs_gpu, needs_triton
from random_formulas import agrees, draw, in_numpy, needs_numpy_2, random_formula

pytestmark = [needs_gpu, needs_triton]
ON_THE_GPU = {"gpu": TRITON}
# The dtypes of the operands and of the result.
PRODUCTS = {"plain": ("float32", "float32"), "widened": ("float16", "float32")}
PRODUCTS["narrow"] = ("float16", "float16")


def built(project, formula, inputs, outputs):
    write(project, "f", formula, inputs, outputs, ON_THE_GPU)
    project.run("require=device")
    return project.load().f


def sent(torch, arrays):
    return {name: torch.from_numpy(each).cuda() for name, each in arrays.items()}


@needs_numpy_2
def test_random_formulas(project, torch):
    rng = random.Random(3)
    configs = [random_formula(rng) for _ in range(4 * ROUNDS)]
    for number, config in enumerate(configs):
        write(project, f"f{number}", implementations=ON_THE_GPU, **config)
    project.run("require=device")
    for number, config in enumerate(configs):
        for sizes in ({"b": 2, "m": 37, "n": 70, "k": 19}, {"b": 2, "m": 96, "n": 160, "k": 48}):
            declared = config["inputs"] | config["updates"]
            given = {name: draw(rng, text, sizes) for name, text in declared.items()}
            wanted = in_numpy(config["formula"], sizes | {k: v.copy() for k, v in given.items()})
            outputs = {name: draw(rng, text, sizes) for name, text in config["outputs"].items()}
            project.load()[f"f{number}"](**(there := sent(torch, given | outputs)))
            written = (*outputs, *config["updates"])
            assert all(agrees(there[name].cpu(), wanted[name]) for name in written), config


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_remainder_is_exact(project, torch, dtype):
    kernel = built(
        project, "out = x % y", dict.fromkeys("xy", f"{dtype}[n]"), {"out": f"{dtype}[n]"}
    )
    rng, reach = (
        np.random.default_rng(0),
        np.repeat([2, 9, np.log10(np.finfo(dtype).max) - 8], 50000),
    )
    x, y = (rng.normal(size=(2, reach.size)) * 10 ** rng.uniform(-reach, reach)).astype(dtype)
    np.testing.assert_array_equal(kernel(**sent(torch, {"x": x, "y": y})).cpu(), x % y)


def test_a_rounded_quotient_is_exact(project, torch):
    inputs = {"x": "float32[m, n]", "y": "float32[m, 1]"}
    outputs = dict.fromkeys(["out", "whole"], "float32[m, n]")
    kernel = built(project, "out = x / y; whole = rint(out)", inputs, outputs)
    rng = np.random.default_rng(0)
    x, y = ((rng.normal(size=s) * 10 ** rng.uniform(-9, 9, s)).astype("f") for s in (512, (999, 1)))
    x = np.tile(np.concatenate([x, np.arange(-256, 256, dtype="f")]), (999, 1))
    y[:3, 0] = 2, 0, np.inf
    with np.errstate(all="ignore"):
        wanted = x / y, np.rint(x / y)
    for got, each in zip(kernel(**sent(torch, {"x": x, "y": y})), wanted, strict=True):
        np.testing.assert_array_equal(got.cpu(), each)


def test_each_tiling_of_columns(project, torch):
    kernel = built(project, "out = sum(x, axis=0)", {"x": "float32[m, n]"}, {"out": "float32[n]"})
    chosen = set()
    for shape in ((50, 1000), (300, 9000), (300, 1000), (70001, 136)):
        x = torch.randint(-8, 9, shape, device="cuda").float()
        assert torch.equal(kernel(x), x.sum(0))
        chosen.add(kernel.explain(x).variant)
    assert len(chosen) == 4


def test_rows_of_a_product(project, torch):
    formula = "s = a @ b.T; e = exp(s - max(s, 1, True)); out = e / sum(e, 1, True)"
    inputs = {"a": "bfloat16[m, k]", "b": "bfloat16[n, k]"}
    kernel = built(project, formula, inputs, {"out": "float32[m, n]"})
    for n in (100, 3000, 20000):
        a, b = (torch.randn(rows, 64, device="cuda").bfloat16() / 4 for rows in (300, n))
        wanted = (a.double() @ b.double().T).softmax(1).float()
        torch.testing.assert_close(kernel(a, b), wanted, rtol=1e-4, atol=0)


def test_each_tiling_of_rows_passes_nan_on(project, torch):
    formula = "d = x - max(x, axis=1, keepdims=True)\nout = exp(d) / sum(exp(d), 1, True)"
    formula += "\nlowest = min(x, axis=0)"
    matrix = "bfloat16[m, n]"
    kernel = built(project, formula, {"x": matrix}, {"out": matrix, "lowest": "bfloat16[n]"})
    for m, n in [(301, round(2 ** (power / 2))) for power in range(8, 33)] + [(3, 300000)]:
        x = torch.randn(m, n, device="cuda").bfloat16()
        x[1, n // 2], x[2, : n // 2] = math.nan, -math.inf
        out, lowest = kernel(x)
        torch.testing.assert_close(out, x.softmax(1), equal_nan=True, rtol=0.008, atol=0)
        torch.testing.assert_close(lowest, x.amin(0), equal_nan=True, rtol=0, atol=0)


@pytest.fixture(scope="module")
def on_numpy(shared_project):
    """One build of the formulas of formula_numbers, as functions of NumPy's arrays."""
    torch = pytest.importorskip("torch")
    for name, case in numbers.LONG_SUMS.items():  # no long row stays in registers
        write(shared_project, name, *case.config, {"gpu": TRITON | {"tunables": {"HOLD": 0}}})
    for name, dtypes in PRODUCTS.items():
        write(shared_project, name, *numbers.product_config(*dtypes), ON_THE_GPU)
    for name in numbers.SUBNORMAL:
        write(shared_project, name, *numbers.subnormal_config(name), ON_THE_GPU)
    shared_project.run("require=device")
    library = shared_project.load()

    def call(name, *arrays):
        got = library[name](*(torch.from_numpy(each).cuda() for each in arrays))
        return [each.cpu().numpy() for each in got] if isinstance(got, tuple) else got.cpu().numpy()

    return call


@pytest.mark.parametrize("name", numbers.LONG_SUMS)
def test_a_long_sum(on_numpy, name):
    numbers.check_long_sum(name, partial(on_numpy, name))


def test_a_long_sum_that_is_not_finite(on_numpy):
    numbers.check_long_sum_that_is_not_finite(partial(on_numpy, "rows"), 1 << 24)


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("depth", [1 << 15, 1 << 19])
def test_a_long_sum_in_a_product(on_numpy, name, depth):
    numbers.check_long_product(partial(on_numpy, name), PRODUCTS[name][0], 40, depth, 72)


@pytest.mark.parametrize("name", numbers.SUBNORMAL)
def test_subnormal_numbers(on_numpy, name):
    numbers.check_subnormal(name, partial(on_numpy, name))
