"""Random formulas over random dtypes and shapes, and what plain NumPy makes of their text."""

import math
import warnings
from typing import NamedTuple

import numpy as np
import pytest

needs_numpy_2 = pytest.mark.skipif(np.__version__ < "2", reason="needs NumPy 2's promotion")

SIZES = {"b": 3, "m": 5, "n": 7, "k": 4}
_SHAPES = ["m, n"] * 5 + [
    "n",
    "n",
    "m, 1",
    "n, m",
    "b, m, n",
    "m, k",
    "k, n",
    "m, n + 2",
    "m, 2 * n",
]
_FLOATS = ["float32"] * 4 + ["float64", "float16"]
_INTEGERS = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]
_ON_ONE = (
    "-{}", "abs({})", "exp(-abs({}))", "exp2(minimum({}, 9))", "log(abs({}) + 1.5)",
    "log2(abs({}) + 0.25)", "sqrt(abs({}) + 0.5)", "sin(clip({}, 0, 99))", "cos(clip({}, 0, 99))",
    "tanh({})", "erf({})", "{} ** 2", "(abs({}) + 1.0) ** -1.5", "~{}", "{} * 3", "{} / 7",
    "{} - 0.5",
    "{} + n", "{} // 3", "{} % 5", "{} // -2", "{} % -3", "{} >> 2", "{} << 1", "{} & 6", "{} > 0",
    "clip({}, 0, 2)", "floor({})", "int32(clip({}, 0, 90))", "float32({})", "float64({})",
    "int8(clip({}, 0, 100))", "{}.T", "{}[None]", "{}[..., None]", "{}[..., 1:-1]", "{}[..., ::2]",
    "{}[..., 2:]", "{}[..., n:]", "{}[::-1]", "{}[0]", "{}[..., -1]", "{}[..., ::-1]",
)  # fmt: skip
_ON_TWO = (
    *["{} + {}", "{} - {}", "{} * {}"] * 4, "{} / (abs({}) + 1.5)", "{} // {}", "{} % {}",
    "maximum({}, {})", "minimum({}, {})", "{} < {}", "{} >= {}", "{} == {}", "{} != {}", "{} & {}",
    "{} | {}", "{} ^ {}", "{} << ({} & 15)", "{} >> {}", "{} ** ({} & 3)", "{} @ {}", "{} @ {}",
    "(abs({}) + 1.0) ** tanh({})", "where({0} > 0, {0}, {1})", "where({}, {}, 1)",
)  # fmt: skip
_JUMPS = ("//", "%", "<", ">", "=", "floor", "int", "where")


class Term(NamedTuple):
    text: str
    value: np.ndarray
    other: np.ndarray  # at other sizes, which tell a length's expression
    is_rounded: bool  # so that a jump could go either way


def _erf(x):
    dtype = np.promote_types(np.exp(x).dtype, "float32")
    return np.vectorize(math.erf, [float])(np.asarray(x, float)).astype(dtype)


def _single(function):
    """NumPy would give float16 for bytes, and kernels compute that in float32."""
    return lambda x: function(np.asarray(x, np.promote_types(np.asarray(x).dtype, "float32")))


NUMPY = {**vars(np), "erf": _erf}
NUMPY |= {
    n: _single(NUMPY[n]) for n in ("exp", "exp2", "log", "log2", "sqrt", "sin", "cos", "tanh")
}
NUMPY |= {n: lambda x, n=n: np.asarray(x).astype(n) for n in (*_INTEGERS, "float32", "float64")}


def in_numpy(formula, arguments):
    names = {
        k: np.asarray(v, "float32") if getattr(v, "dtype", "") == "float16" else v
        for k, v in arguments.items()
    }
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        exec(formula, NUMPY.copy(), names)
    return names


def agrees(got, wanted):
    """Floats may differ by the rounding of float32 on the way, which sums and powers magnify."""
    got, wanted = np.asarray(got), np.asarray(wanted)
    if got.shape != wanted.shape or wanted.dtype.kind != "f":
        return np.array_equal(got, wanted)
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
    return np.allclose(got, wanted, 1e-4, 2e-5 * float(scale), equal_nan=True)


def draw(rng, declaration, sizes):
    dtype, _, shape = declaration.partition("[")
    generator = np.random.default_rng(rng.getrandbits(32))
    values = generator.standard_normal(eval(f"[{shape}", dict(sizes)))
    return np.array(
        values if "float" in dtype else values > 0 if dtype == "bool" else (30 * values).astype(int)
    ).astype(dtype)


_OTHER = {"b": 10, "m": 14, "n": 29, "k": 17}
_LENGTHS = (
    "b",
    "m",
    "n",
    "k",
    "1",
    "n + 2",
    "2 * n",
    "n - 2",
    "m - 2",
    "(n + 1) // 2",
    "(m + 1) // 2",
)
_SPELLED = {(eval(each, dict(SIZES)), eval(each, dict(_OTHER))): each for each in _LENGTHS}


def _shape(term):
    return ", ".join(
        _SPELLED[pair] for pair in zip(term.value.shape, term.other.shape, strict=True)
    )


def _step(rng, terms, scopes):
    recent = terms[-2:] + terms
    first, second = rng.choice(terms[-3:]), rng.choice(recent)
    kind = rng.random()
    if kind < 0.3:
        axes = ["None", *range(-bool(first.value.ndim), first.value.ndim), (0, -1)]
        keeps = ", keepdims=True" if rng.random() < 0.5 else ""
        pattern = (
            f"{rng.choice(['sum', 'mean', 'max', 'min'])}({{}}, axis={rng.choice(axes)}{keeps})"
        )
    else:
        pattern = rng.choice(_ON_ONE if kind < 0.6 else _ON_TWO)
    operands = (first, second)[: 1 + (kind >= 0.6)]
    is_rounded = any(each.is_rounded for each in operands)
    jumps = any(sign in pattern for sign in _JUMPS) and "axis" not in pattern
    if is_rounded and jumps:
        raise ValueError
    text = pattern.format(*(each.text for each in operands))
    value, other = (np.asarray(in_numpy(f"_ = {text}", scope)["_"]) for scope in scopes)
    is_inexact = any(
        sign in pattern
        for sign in ("exp", "log", "sin", "cos", "tanh", "erf", "sum", "mean", "@", "**")
    )
    term = Term(text, value, other, is_rounded or (is_inexact and value.dtype.kind == "f"))
    if value.ndim > 3 or not value.size or value.dtype == "float16" or not np.isfinite(value).all():
        raise ValueError
    _shape(term)
    return term


def random_formula(rng):
    """A config with no implementations."""
    dtypes = rng.choice([_FLOATS[:1], _FLOATS, _INTEGERS, _FLOATS + _INTEGERS])
    inputs = {name: f"{rng.choice(dtypes)}[{rng.choice(_SHAPES)}]" for name in "xyz"}
    inputs["w"] = f"{rng.choice(dtypes)}[m, n]"
    scopes = [
        sizes | {k: draw(rng, v, sizes) for k, v in inputs.items()} for sizes in (SIZES, _OTHER)
    ]
    terms = [Term(name, scopes[0][name], scopes[1][name], False) for name in inputs]
    lines, count = [], rng.randint(2, 9)
    while len(lines) < count:
        try:
            term = _step(rng, terms, scopes)
        except (ValueError, TypeError, IndexError, KeyError, OverflowError):
            continue
        lines.append(f"{(name := f'v{len(lines)}')} = {term.text}")
        terms.append(term._replace(text=name))
        scopes[0][name], scopes[1][name] = term.value, term.other
    outputs, updates = {}, {}
    for name, term in zip(("out", "more"), (terms[-1], rng.choice(terms[4:])), strict=True):
        outputs[name] = f"{term.value.dtype}[{_shape(term)}]"
        lines.append(f"{name} = {term.text}")
    for term in terms[:3:-1]:
        if (
            not updates
            and f"{term.value.dtype}[{_shape(term)}]" == inputs["w"]
            and rng.random() < 0.7
        ):
            updates["w"] = inputs.pop("w")
            lines.append(f"w = {term.text}")
    return {"inputs": inputs, "outputs": outputs, "updates": updates, "formula": "\n".join(lines)}
