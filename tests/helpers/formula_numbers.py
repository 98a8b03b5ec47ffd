"""Long sums and subnormal numbers, for the tests of each machine that runs formulas.

Each check takes a function from NumPy arrays to NumPy arrays, which calls the built kernel.
"""

import math
from typing import NamedTuple

import numpy as np

MULTIPLE = 4  # of NumPy's error
LEAST_ERROR = 2  # in units of the dtype's epsilon, since NumPy is sometimes exact by chance


class LongSum(NamedTuple):
    formula: str
    axes: str  # of x
    result: str
    shapes: list[tuple[int, ...]]
    dtype: str = "float32"

    @property
    def config(self):
        result = f"{self.dtype}[{self.result}]" if self.result else self.dtype
        return f"out = {self.formula}", {"x": f"{self.dtype}[{self.axes}]"}, {"out": result}


# Shapes with few results are cut into parts, and those with many are not.
LONG_SUMS = {
    "whole": LongSum("mean(x + 0.1)", "n", "", [(1 << 27,), (100_003,)]),
    "wide": LongSum("sum(x + 0.1)", "n", "", [(1 << 24,)], "float64"),
    "rows": LongSum("sum(x + 0.1, axis=1)", "m, n", "m", [(3, 1 << 22), (130, 300_001)]),
    "columns": LongSum("sum(x + 0.1, axis=0)", "m, n", "n", [(1 << 22, 3), (5000, 9000)]),
    "several": LongSum("sum(x + 0.1, axis=(0, 2))", "k, m, n", "m", [(1 << 19, 5, 3)]),
    "variance": LongSum(
        "mean((x + 0.1 - mean(x, axis=1, keepdims=True)) ** 2, axis=1)", "m, n", "m", [(9, 1 << 21)]
    ),
}


def relative_error(got, exact):
    return float(np.max(np.abs(np.asarray(got, np.longdouble) - exact) / np.abs(exact)))


def assert_as_accurate(got, numpys, exact):
    least = LEAST_ERROR * np.finfo(numpys.dtype).eps
    assert relative_error(got, exact) <= MULTIPLE * max(relative_error(numpys, exact), least)


def check_long_sum(name, call, shapes=None):
    """All terms are equal, so the roundings of a plain sum lean one way.

    The yardstick is NumPy's sum of one contiguous row, which is where it is at its best.
    """
    case = LONG_SUMS[name]
    term = np.dtype(case.dtype).type(0.1) ** (2 if name == "variance" else 1)
    for shape in shapes or case.shapes:
        got = call(np.zeros(shape, case.dtype))
        terms = np.broadcast_to(term, math.prod(shape) // got.size).copy()
        if case.formula.startswith("mean"):
            assert_as_accurate(got, terms.mean(), np.longdouble(term))
        else:
            assert_as_accurate(got, terms.sum(), np.longdouble(term) * terms.size)


def check_long_sum_that_is_not_finite(call, length):
    """Takes the kernel of "rows"."""
    x = np.zeros((5, length), "float32")
    x[0, 0], x[1, length // 2], x[2, 7], x[3] = np.inf, -np.inf, np.nan, 3e38 / length * 2
    x[4, [0, -1]] = np.inf, -np.inf
    np.testing.assert_array_equal(call(x), [np.inf, -np.inf, np.nan, np.inf, np.nan])


def product_config(dtype, result="float32"):
    inputs = {"a": f"{dtype}[m, k]", "b": f"{dtype}[k, n]"}
    return "out = a @ b", inputs, {"out": f"{result}[m, n]"}


def check_long_product(call, dtype, m, k, n):
    """Each result is a sum of equal terms, and each has other terms."""
    rng = np.random.default_rng(0)
    left, right = (rng.uniform(0.05, 0.1, size).astype(dtype) for size in (m, n))
    a, b = np.repeat(left[:, None], k, 1), np.repeat(right[None], k, 0)
    got = call(a, b)
    numpys = (a.astype("float32") @ b.astype("float32")).astype(got.dtype)
    assert_as_accurate(got, numpys, np.outer(left.astype(float), right.astype(float)) * k)


# `x` is subnormal or nearly so, `e` is an exponent whose power is, and `h` is huge.
SUBNORMAL = {
    "roots": {"root": "sqrt(abs(x))", "inverse": "1 / sqrt(abs(x))", "signed": "sqrt(x)"}
    | {"binary": "exp2(e)", "natural": "exp(e * 0.69)", "hyperbolic": "tanh(x)"}
    | {"ratio": "x / y", "small": "1 / h", "scaled": "h * 1e-42", "larger": "maximum(x, y)"},
    "functions": {"logarithm": "log(abs(x))", "octaves": "log2(abs(x))", "sine": "sin(x)"}
    | {"cosine": "cos(x)", "error": "erf(x)", "fraction": "abs(x) ** 0.3", "reached": "2 ** e"},
    "rounded": {"below": "floor(x)", "above": "ceil(x)", "nearest": "rint(x)", "rest": "x % y"}
    | {"root": "sqrt(abs(x))", "ratio": "x / y", "times": "x // y", "positive": "x > 0"},
}


def subnormal_config(name):
    formula = "\n".join(f"{output} = {text}" for output, text in SUBNORMAL[name].items())
    declared = "float32[n]"
    return formula, dict.fromkeys("xyeh", declared), dict.fromkeys(SUBNORMAL[name], declared)


def check_subnormal(name, call):
    rng, count = np.random.default_rng(0), 256
    x, y = (rng.choice([-1, 1], count) * 2 ** rng.uniform(-149, -120, count) for _ in "xy")
    given = {"x": x, "y": y, "e": rng.uniform(-152, -120, count)}
    given["h"] = 2 ** rng.uniform(120, 127.9, count)
    given = {key: each.astype("float32") for key, each in given.items()}
    functions = {**vars(np), "erf": np.vectorize(lambda value: np.float32(math.erf(value)))}
    smallest = np.finfo("float32").smallest_subnormal
    for text, got in zip(SUBNORMAL[name].values(), call(*given.values()), strict=True):
        with np.errstate(invalid="ignore"):
            wanted = eval(text, functions, given).astype("float32")
        # A GPU's exp multiplies by log2(e) in float32, which costs 100 times its last place here.
        relative = 1e-5 if text.startswith("exp(") else 5e-7
        np.testing.assert_allclose(got, wanted, relative, smallest, err_msg=text)
