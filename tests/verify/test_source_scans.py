"""What the build reads from a source: its thresholds, and its 32-bit offsets and sizes."""

import random

import pytest

from kernmill.verify.narrow_integers import find_narrow_offset, find_narrow_sizes
from kernmill.verify.source_text import code_lines
from kernmill.verify.thresholds import find_thresholds

ROWS = "for (int64_t i = 0; i < m; i++) "


def thresholds(text, is_python=False, **known):
    lines = list(code_lines(text, is_python).values())
    return {each.value: each.names for each in find_thresholds(lines, known, ["m", "n", "eps"])}


@pytest.mark.parametrize(
    ("text", "value", "names"),
    [
        ("if (n > 1 << 13) x();", 8192, ("n",)),
        ("#define LIMIT (64 * 1024)\nif (LIMIT <= m) x();", 65536, ("m",)),
        ("enum { A = 0x30, B = A * A };\nfloat buffer[B];", 2304, ()),
        ("constexpr long L2 = 1'000'000L;\nif (n > L2 / sizeof(double)) x();", 125000, ("n",)),
        ("long total = m * n;\nif (total > 1e6) x();", 1e6, ("m", "n")),
        ("if (n >> 14) x();", 16384, ("n",)),
        ("switch (n) {\ncase 768: x(); }", 768, ()),
        ("if (n > 3 * TILE) x();", 120, ("n",)),
        ("if (eps < -0.25f) x();", -0.25, ("eps",)),
        ("for (short i = 0; i < n; i++) x();", 65536, ("n",)),
    ],
)
def test_a_threshold_is_found_in_c(text, value, names):
    assert thresholds(text, TILE=40)[value] == names


def test_a_threshold_is_found_in_python():
    text = "LIMIT: tl.constexpr = tl.constexpr(2**12 // 4)\nif n > LIMIT:  # not 777\n    x()"
    assert thresholds(text, is_python=True) == {1024: ("n",)}


def test_comments_strings_and_coefficients_are_no_thresholds():
    assert thresholds('/* n > 100 */ f("n > 200", 0.7978f * x, h * 2654435761u); // 300') == {}


def test_constant_expressions_have_the_value_that_python_gives_them():
    rng = random.Random(5)
    for _ in range(100):
        a, b, c = (rng.randrange(2, 12) for _ in range(3))
        text = rng.choice([f"({a} + {b}) * {c}", f"{a} + {b} * {c}", f"({a} << {b}) - {c // 2}"])
        assert eval(text) in thresholds(f"#define N ({text})\nif (n > N) x();"), text


@pytest.mark.parametrize(
    "code",
    [
        ROWS + "{ int row = i * n; out[row] = 0; }",
        ROWS + "out[(int)(i * n)] = 0;",
        ROWS + "out[(int)i * (int)n] = 0;",
        "typedef uint32_t index; index o = 0; " + ROWS + "{ out[o] = 0; o += n; }",
        "for (int i = 0; i < m * n; i++) out[i] = 0;",
        "int64_t total = m * n; for (unsigned i = 0; i < total; i++) out[i] = 0;",
        "int rows = m, cols = n; for (int i = 0; i < rows; i++) out[i * cols] = 0;",
        "void f(float *out) { " + ROWS + "{ int o = i * n; float *p = out + o; } }",
        "void put(float *p, int at) { p[at] = 0; }\n" + ROWS + "put(out, i * n);",
        "int64_t at(int r, int c, int ld) { return r * ld + c; }\n"
        + ROWS
        + "out[at(i, 0, n)] = 0;",
        "int at(int64_t r, int64_t ld) { return r * ld; }\n" + ROWS + "out[at(i, n)] = 0;",
        "#define AT(r, c) ((int)((r) * n + (c)))\n" + ROWS + "out[AT(i, 0)] = 0;",
    ],
)
def test_a_narrow_offset_is_suspected(code):
    assert find_narrow_offset(code, ("m", "n"))


@pytest.mark.parametrize(
    "code",
    [
        ROWS + "for (int j = 0; j < n; j++) out[i * n + j] = 0;",
        "for (int i = 0; i < m; i++) { int64_t o = (int64_t)i * n; out[o] = 0; }",
        ROWS + "for (int k = 0; k < 8; k++) out[i * 8 + k * 2] = 0;",
        ROWS + "{ int32_t sum = 0; sum += x[i] * x[i]; out[i] = sum; }",
        "for (int i = 0; i < 3; i++) f(); for (int64_t i = 0; i < m * n; i++) out[i] = 0;",
        ROWS + "{ int code = x[i]; out[i] = table[code]; }",
        "int64_t at(int64_t r, int c) { return r * n + c; }\n" + ROWS + "out[at(i, 0)] = 0;",
    ],
)
def test_a_safe_offset_costs_no_large_call(code):
    assert find_narrow_offset(code, ("m", "n")) is None


@pytest.mark.parametrize(
    ("code", "sizes"),
    [
        (ROWS + "for (int j = 0; j + 8 <= n; j += 8) f();", ["n"]),
        ("int rows = m; f((unsigned)n);", ["m", "n"]),
        ("int tail = n % 8; for (int j = 0; j < tail; j++) f();", []),
        ("if (n < INT_MAX) for (int j = 0; j < n; j++) f();", []),
    ],
)
def test_sizes_that_are_kept_in_32_bits(code, sizes):
    assert find_narrow_sizes(code, ("m", "n")) == sizes
