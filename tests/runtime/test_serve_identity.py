"""What a function's fingerprint depends on, and the texts of arguments and constants."""

import enum
import importlib.util
import itertools
import math
import random
from typing import NamedTuple

import pytest

from kernmill_runtime.serving import spelling
from kernmill_runtime.serving.identity import identify, parameters_of, unread_constants

triton = pytest.importorskip("triton")
tl = triton.language

SOURCE = """\
import types
import triton
import triton.language as tl
from triton.language import exp as curve

LIMIT, UNUSED, shadowed = tl.constexpr(3), 1, 5
settings = types.SimpleNamespace(dtype=tl.float16, other=1)

@triton.constexpr_function
def width(n):
    return n + 7

def helper_for(step):
    @triton.jit(noinline=False)
    def helper(x, times=LIMIT.value + 10):
        return curve(x) * times + step
    return helper

helper = helper_for(tl.constexpr(0.0))

class Operation:
    SCALE = 4

    @staticmethod
    @triton.jit
    def apply(x):
        return x / 9

@triton.jit
def patched(x):
    return x % 11

tl.patched = patched

@triton.jit
def kernel(x, n: tl.int32, BLOCK: tl.constexpr, KEY: tl.constexpr, num_warps: tl.constexpr):
    operation: tl.constexpr = Operation
    n = tl.patched(operation.apply(n) * operation.SCALE)
    shadowed = helper(tl.load(x)) + LIMIT
    tl.store(x + width(BLOCK), shadowed.to(settings.dtype))
"""
_numbers = itertools.count()


@pytest.fixture
def kernel_of(tmp_path, monkeypatch):
    monkeypatch.setattr(tl, "patched", None, raising=False)

    def load(old="", new=""):
        assert old in SOURCE
        (path := tmp_path / f"module{next(_numbers)}.py").write_text(SOURCE.replace(old, new, 1))
        spec = importlib.util.spec_from_file_location("wave", path)  # named like one of Python's
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.kernel

    return load


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("import types", "\n\nimport types", True),
        ("1, 5", "2, 6", True),
        ("other=1", "other=2", True),
        ("constexpr(3)", "constexpr(3.0)", False),
        ("constexpr(0.0)", "constexpr(-0.0)", False),
        ("exp as", "exp2 as", False),
        ("tl.float16", "tl.bfloat16", False),
        ("n + 7", "n + 8", False),
        ("x / 9", "x / 8", False),
        ("SCALE = 4", "SCALE = 5", False),
        ("x % 11", "x % 12", False),
        ("+ step", "- step", False),
        ("noinline=False", "noinline=True", False),
        ("n: tl.int32", "n: tl.int64", False),
    ],
)
def test_the_fingerprint_follows_what_the_compiler_reads(kernel_of, old, new, is_same):
    assert (
        identify(kernel_of()).fingerprint == identify(kernel_of(old, new)).fingerprint
    ) == is_same


def test_the_interpreter_gives_the_same_fingerprint(kernel_of, monkeypatch):
    compiled = kernel_of()
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    interpreted = kernel_of()
    assert type(interpreted) is not type(compiled)
    assert identify(interpreted).fingerprint == identify(compiled).fingerprint
    assert unread_constants(interpreted) == unread_constants(compiled) == {"KEY"}


class Mode(enum.Enum):
    FAST = 1


class Pair(NamedTuple):
    first: object
    u1: object


def draw(rng, leaves, depth=2):
    if not depth or rng.random() < 0.6:
        return rng.choice(leaves)
    items = [draw(rng, leaves, depth - 1) for _ in range(rng.randrange(4))]
    return Pair(*items) if len(items) == 2 and rng.random() < 0.5 else tuple(items)


def test_a_constant_is_read_back_from_its_text():
    leaves = [None, True, 1, 1.0, -0.0, -7, 1e-30, -math.inf, math.nan, tl.bfloat16, tl.int1]
    leaves += [Mode.FAST, tl.sigmoid, "it's", "named('os:sep')", "i32=1", "fp16*/16"]
    rng = random.Random(0)
    for value in (draw(rng, leaves) for _ in range(200)):
        text = spelling.spell_constant(value)
        assert repr(spelling.parse_constant(text)) == repr(value)
        assert spelling.exact(text) == spelling.spell_constant(value, is_exact=True)
        assert spelling.general(text) == text


@pytest.mark.parametrize(
    "text", ["", "1 +", "print(1)", "tl.load", "named('no.such:thing')", "[x]"]
)
def test_other_text_is_no_constant(text):
    with pytest.raises(spelling.SpellingError):
        spelling.parse_constant(text)


class Tensor:
    def __init__(self, address, dtype):
        self.dtype, self.data_ptr = dtype, lambda: address


@triton.jit(do_not_specialize=["b"], do_not_specialize_on_alignment=["c"])
def every_kind(a, b, c, d: tl.const, e: tl.int64, f: tl.float64):
    pass


def test_texts_give_the_compiler_what_the_jit_would():
    from triton.backends.compiler import GPUTarget
    from triton.compiler import make_backend
    from triton.runtime.jit import create_function_from_signature

    backend, parameters = make_backend(GPUTarget("cuda", 90, 32)), parameters_of(every_kind)
    bind = create_function_from_signature(every_kind.signature, parameters, backend)
    numbers = [0, 1, -16, 17, 2**31 - 1, 2**31, -(2**31), -(2**31) - 16]
    leaves = [*numbers, 2**63, None, True, 1.0, Tensor(32, tl.float16), Tensor(4, tl.int1)]
    rng = random.Random(0)
    for _ in range(200):
        values = [*(draw(rng, leaves) for _ in range(4)), rng.choice(numbers), rng.choice([1, 0.5])]
        texts = spelling.spell_launch(every_kind, dict(zip("abcdef", values, strict=True)))
        wanted = every_kind._pack_args(backend, {}, *bind(*values))[1:]
        hints = {path: hint for path, hint in wanted[2].items() if hint}
        assert spelling.compiler_inputs(every_kind, texts) == (*wanted[:2], hints)
