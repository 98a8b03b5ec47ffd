"""Options, optional tensors, workspaces, launches and scalars, from config to call."""

import copy
import fractions
import inspect
import math
import pydoc
import random

import ml_dtypes
import numpy as np
import pytest

import kernmill_runtime
from calling import count_slow_calls
from kernmill_runtime import KernmillError
from support import CHECKOUT

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)
BIAS = np.float32([10, 0, -10])


@pytest.fixture
def lib(calls_bundle, call_path):
    return kernmill_runtime.load(calls_bundle)


def test_options_and_optional_tensors(lib):
    for _ in range(2):
        np.testing.assert_array_equal(lib.affine(X), X)
        np.testing.assert_array_equal(lib.affine(X, 2, None, activation="relu"), (2 * X).clip(0))
        np.testing.assert_array_equal(lib.affine(X, bias=BIAS, activation="none"), X + BIAS)
        np.testing.assert_array_equal(lib.affine(X, 1, BIAS, activation="relu"), (X + BIAS).clip(0))
    assert "activation_relu-has_bias_true" in lib.affine.explain(X, 1, BIAS, activation="relu")[0]


@pytest.mark.parametrize(
    ("keywords", "kind", "message"),
    [
        ({"activation": "gelu"}, ValueError, "activation must be 'none' or 'relu', not 'gelu'"),
        ({"activation": ["relu"]}, ValueError, "activation must be"),
        ({"activation": None}, ValueError, "activation must be"),
        ({"has_bias": True}, TypeError, "no argument has_bias"),
        ({"bias": BIAS[:2]}, ValueError, "bias has shape"),
        ({"bias": 0}, TypeError, "bias must be a NumPy"),
        ({"scale": None}, TypeError, "scale must be a number"),
        ({"scale": 10**400}, ValueError, "scale is huge"),
        ({"scale": 1j}, TypeError, "scale must be a number"),
        ({"scale": fractions.Fraction(10**400)}, ValueError, "scale is huge"),
        ({"scale": np.timedelta64(2, "ns")}, TypeError, "scale must be a number"),
        ({"scale": np.datetime64(2, "ns")}, TypeError, "scale must be a number"),
        ({"scale": np.ma.masked}, TypeError, "scale must be a number, not masked"),
        ({"activation": memoryview(np.array(1))}, ValueError, "activation must be"),
        ({"bias": np.ma.array(BIAS, mask=[0, 1, 0])}, TypeError, "bias has a mask"),
        ({"bias": np.float32(1)}, TypeError, "not the scalar float32"),
    ],
)
def test_bad_keywords_write_nothing(lib, keywords, kind, message):
    out = np.zeros_like(X)
    for bias in (None, BIAS):
        lib.affine(X, 0, bias, out=out.copy())
    with pytest.raises(kind, match=message) as caught:
        lib.affine(X, out=out, **keywords)
    assert isinstance(caught.value, KernmillError)
    assert not out.any()


def test_an_output_may_be_the_input_that_it_names_and_overlap_nothing_else(lib):
    memory = np.ones(16, np.float32)
    x = memory[:6].reshape(2, 3)
    for _ in range(2):
        assert lib.affine(x, 2, out=x) is x
        lib.affine(x, 1, BIAS * 0, out=x)
    turned = x.T
    lib.affine(turned, 2, out=turned)
    assert memory.tolist() == [8] * 6 + [1] * 10
    with pytest.raises(ValueError, match="overlaps x; it may be that very array"):
        lib.affine(x, 2, out=memory[1:7].reshape(2, 3))
    with pytest.raises(ValueError, match="out is written, but overlaps bias"):
        lib.affine(x, 2, memory[5:8], out=x)
    assert memory.tolist() == [8] * 6 + [1] * 10


def test_overlap_is_judged_on_the_arrays_and_not_on_their_copies(lib):
    memory = np.ones(16, np.float32)
    with pytest.raises(ValueError, match="out is written, but overlaps x"):
        lib.doubled(memory[::-1], memory.copy(), out=memory)
    lib.doubled(memory[::2], memory[::2], out=memory[1::2])  # interleaved, and so apart
    assert memory.tolist() == [1, 3] * 8


def test_an_output_must_not_overlap_itself(lib):
    memory = np.zeros(4, np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(memory, 3, writeable=True)
    for out in (windows, windows[::-1], windows[:, ::-1]):
        with pytest.raises(ValueError, match="out is written, but its strides let its own"):
            lib.affine(X, out=out)
    assert not memory.any()
    for out in (np.zeros((2, 5), "f4")[::-1, ::2], np.zeros((3, 4, 4), "f4")[:, 1, ::-3].T):
        np.testing.assert_array_equal(lib.affine(X, out=out), X)
    np.testing.assert_array_equal(lib.affine(X[:1], out=windows[:1]), X[:1])


def test_launches_share_a_workspace_that_is_zeroed_each_time(lib):
    for length in (1, 16, 17, 1000, 1000, 1000, 17):
        assert lib.total(np.arange(length, dtype=np.int32)) == length * (length - 1) // 2


def test_a_tensor_that_no_variant_takes_where_it_lies_is_copied(lib):
    memory = np.arange(512, dtype=np.float32)
    first = -memory.ctypes.data % 256 // 4
    fitting, odd = memory[first : first + 8], memory[first + 1 : first + 9]
    for _ in range(2):
        np.testing.assert_array_equal(lib.doubled(fitting, odd), 2 * fitting + odd)
        np.testing.assert_array_equal(lib.doubled(odd, fitting), 2 * odd + fitting)
    assert lib.doubled.explain(fitting, odd).copied == ()
    out = memory[first + 129 : first + 137]
    assert lib.doubled.explain(odd, odd, out=out).copied == ("x", "out")
    assert "not aligned: x" in str(lib.doubled.explain(odd, odd))
    np.testing.assert_array_equal(lib.doubled(odd, odd, out=out), 3 * odd)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_float_scalars_are_rounded_once_to_the_nearest(lib, dtype):
    rng, x, facts = random.Random(0), np.zeros(1, dtype), ml_dtypes.finfo(dtype)
    tie = 1 + float(facts.eps) / 2
    numbers = [0.125, -0.0, math.inf, -math.inf, float(facts.max), tie, 3, True, np.float32(0.1)]
    numbers += [float(facts.smallest_subnormal) * k for k in (0.5, 0.75, 1.5, 2.5)]
    # Exact in float32, since ml_dtypes goes by way of that.
    numbers += [float(np.float32(rng.gauss(0, 1) * 2 ** rng.uniform(-26, 13))) for _ in range(500)]
    for number in numbers:
        assert lib.shift(number, x)[1].tobytes() == np.array(number, dtype).tobytes(), number
    assert lib.shift(tie + 2**-40, x)[1] == dtype(1 + float(facts.eps))
    assert np.isnan(lib.shift(math.nan, x)[1].astype(float))
    with pytest.raises(ValueError, match="does not fit"):
        lib.shift(float(facts.max) * 1.01, x)


@pytest.mark.parametrize("dtype", [np.int8, np.uint64])
def test_integer_scalars_fit_or_are_refused(lib, dtype):
    x, bounds = np.zeros(1, dtype), np.iinfo(dtype)
    for number in (0, bounds.min, bounds.max, dtype(bounds.max), np.int16(7), True):
        assert lib.shift(number, x)[1] == number
    for number in (bounds.min - 1, bounds.max + 1, -(2**64), 2**200):
        with pytest.raises(ValueError, match=r"amount is .* does not fit"):
            lib.shift(number, x)
    with pytest.raises(TypeError, match="amount must be an integer"):
        lib.shift(1.0, x)


def test_only_a_new_kind_of_call_passes_through_python(lib, call_path):
    slow = count_slow_calls(lib.affine)
    keyword = "".join(["sca", "le"])  # equal to the name, and not the same object
    for scale in range(50):
        x = X.astype(np.dtype("f4", copy=True))
        assert lib.affine(x, **{keyword: scale}, activation="relu")[1, 2] == 2 * scale
    assert len(slow) == (1 if call_path == "extension" else 50)


@pytest.mark.slow
def test_more_shapes_than_the_cache_holds(lib):
    memory = np.arange(3000, dtype=np.float32)
    for length in [*range(1, 3000), *range(1, 3000, 7)]:
        assert lib.affine(memory[None, :length], 2)[0, -1] == 2 * (length - 1)


def test_help_shows_a_signature_and_a_docstring(lib):
    wanted = "(x, scale=1, bias=None, *, out=None, activation='none')"
    assert str(inspect.signature(lib.affine)) == wanted
    shown = pydoc.render_doc(lib.affine, renderer=pydoc.plaintext)
    for part in (f"affine{wanted}", "Scales x and adds any bias.", "bias: float32[n], optional"):
        assert part in shown
    assert isinstance(lib.affine, kernmill_runtime.Kernel)
    assert copy.deepcopy([lib.affine])[0] is lib.affine


def test_counters(calls_bundle):
    lib = kernmill_runtime.load(calls_bundle, counters=True)
    for x in (X, X, X[:0]):
        lib.affine(x, bias=BIAS)
    calls, flops, moved, seconds = lib.affine.counters(reset=True)
    assert (calls, flops, moved) == (3, 24, 2 * (24 + 12 + 24))
    assert seconds > 0
    assert lib.affine.counters() == lib.total.counters() == (0, 0, 0, 0)
    with pytest.raises(KernmillError, match="counters=True"):
        kernmill_runtime.load(calls_bundle).affine.counters()


@pytest.mark.parametrize("level", ["0", "1", "2"])
def test_debug_levels(calls_bundle, monkeypatch, capsys, level):
    monkeypatch.setenv("KERNMILL_DEBUG", level)
    lib = kernmill_runtime.load(calls_bundle)
    for _ in range(3):
        lib.affine(X)
    log = capsys.readouterr().err
    assert log.count("launch affine/loop-") == log.count("m=2, n=3") == (0 if level == "0" else 3)
    assert log.count(" took ") == (3 if level == "2" else 0)


@pytest.mark.slow
@pytest.mark.parametrize("level", ["1", "2"])
def test_debug_levels_of_the_builder(project, level):
    project.kernel()
    log = project.run(env={"KERNMILL_DEBUG": level})
    assert "-shared" in log
    assert "launch double/main-" in log
    assert ("out[i] = 2 * x[i];" in log) == ("the compiler took" in log) == (level == "2")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "file", "old", "new", "cause"),
    [
        ("total", "configs/total.yaml", "] = 0", "]", "elements of out are wrong"),
        ("total", "configs/total.yaml", "cdiv(n, BLOCK)", "max(n // BLOCK, 1)", "end of partial"),
        (
            "affine",
            "kernels/affine.c.j2",
            "        float value",
            "        out[i] = 0;\n        float value",
            "with out in place of x, ",
        ),
        ("affine", "kernels/affine.c.j2", '"relu"', '"none"', "elements of out are wrong"),
        ("affine", "kernels/affine.c.j2", "if has_bias", "if false", "elements of out are wrong"),
    ],
)
def test_verification_covers_them(project, kernel, file, old, new, cause):
    project.copy_in(CHECKOUT / "tests/projects/calls")
    project.edit(file, old, new)
    assert cause in project.fail(f"verify:{kernel}")


@pytest.mark.slow
def test_a_default_of_infinity_and_outputs_past_any_memory(project):
    project.write(
        "configs/capped.yaml",
        """\
        inputs:
          x: float32[n]
          rows: int64 = 1
          cap: float32 = .inf
        outputs:
          out: float32[rows, n]
        requires: rows >= 0
        reference: capped.py:capped
        implementations:
          loop: {backend: c, source: capped.c.j2}
        """,
    )
    project.write(
        "kernels/capped.py",
        """\
        import numpy as np

        def capped(x, rows, cap):
            return np.tile(np.minimum(x, cap), (rows, 1))
        """,
    )
    body = "for (int64_t i = 0; i < rows * n; i++) out[i] = x[i % n] > cap ? cap * cap : x[i % n];"
    project.write("kernels/capped.c.j2", "{{ signature }} { " + body + " }")
    assert "elements of out are wrong" in project.fail()  # it is right at 0, 1 and infinity
    project.edit("kernels/capped.c.j2", "cap * cap", "cap")
    project.run()
    capped = project.load().capped
    for x in (BIAS, BIAS[:0]):
        with pytest.raises(KernmillError, match="out would have the shape"):
            capped(x, 2**62)
    with pytest.raises(KernmillError, match="no memory for out"):
        capped(BIAS, 2**57)
    torch = pytest.importorskip("torch")
    op, x = capped.torch_op(), torch.tensor(BIAS)
    assert (op(x).tolist(), op(x, cap=2).tolist()) == ([[10, 0, -10]], [[2, 0, -10]])


@pytest.mark.slow
def test_options_reach_sizes_guards_constraints_and_plain_files(project):
    project.write(
        "configs/take.yaml",
        """\
        inputs:
          x: int32[n]
          extra: int32[e] = None
        outputs:
          out: int32[copies * n + e]
        options: {copies: [1, 2], negate: [false, true]}
        data: {x: {range: [1, 9 * copies]}}
        reference: take.py:take
        implementations:
          loop:
            backend: c
            source: take.c
            constraints: not (negate and has_extra)
            guard: [n < 100 * copies, "aligned(extra, 4)"]
        """,
    )
    project.write(
        "kernels/take.c",
        """\
        void take(const int *x, const int *extra, int *out, int64_t n, int64_t e) {
            for (int64_t i = 0; i < copies * n; i++)
                out[i] = negate ? -x[i % n] : x[i % n];
            for (int64_t i = 0; has_extra && i < e; i++)
                out[copies * n + i] = extra[i];
        }
        """,
    )
    project.write(
        "kernels/take.py",
        """\
        import numpy as np

        def take(x, extra, copies, **options):
            assert 1 <= x.min() and x.max() < 9 * copies
            x = -x if options["negate"] else x
            return np.concatenate([x] * copies + [extra] * options["has_extra"])
        """,
    )
    project.run()
    take, x = project.load().take, np.int32([1, 2])
    assert len(project.report()) == 6
    assert take(x, copies=2, negate=True).tolist() == [-1, -2, -1, -2]
    assert take(x, x[:1], negate=np.False_).tolist() == [1, 2, 1]
    with pytest.raises(ValueError, match="built with copies=1, negate=True, has_extra=True"):
        take(x, x, negate=True)
    with pytest.raises(ValueError, match="n < 100"):
        take(np.zeros(100, np.int32))
