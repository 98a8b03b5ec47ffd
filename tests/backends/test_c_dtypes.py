"""Every dtype through a C kernel."""

import shutil

import numpy as np
import pytest

from kernmill_runtime.arrays import numpy_dtype
from kernmill_runtime.dtypes import DTYPES

NARROW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]

CONVERT = f"""\
types: {{T: [{", ".join(NARROW)}]}}
inputs:
  narrow: T[m]
  wide: float32[n]
outputs:
  widened: float32[m]
  narrowed: T[n]
reference: references.py:convert
implementations:
  plain: {{backend: c, source: convert.c}}
"""
CONVERT_C = """\
void convert(const T *narrow, const float *wide, float *widened, T *narrowed, long m, long n) {
    for (long i = 0; i < m; i++)
        widened[i] = T_to_float(narrow[i]);
    for (long i = 0; i < n; i++)
        narrowed[i] = T_from_float(wide[i]);
}
"""
REFERENCES = """\
import numpy as np

def convert(narrow, wide):
    return narrow, wide

def choose(x, fill):
    return np.where(np.arange(len(x)) % 2, x, fill)

def invert(x, weights):
    return ~x, x @ weights

def same(x):
    return x
"""


@pytest.mark.slow
def test_every_dtype_passes_as_a_tensor_and_as_a_scalar(shared_project, call_path):
    project, names = shared_project, [name for name in DTYPES if name != "int4"]
    project.write(
        "configs/choose.yaml",
        f"""\
        types: {{T: [{", ".join(names)}]}}
        inputs: {{x: "T[n]", fill: T}}
        outputs: {{out: "T[n]"}}
        reference: references.py:choose
        implementations:
          loop: {{backend: c, source: choose.c.j2}}
        """,
    )
    body = "{{ signature }} { for (int64_t i = 0; i < n; i++) out[i] = i % 2 ? x[i] : fill; }"
    project.write("kernels/choose.c.j2", body)
    project.write("kernels/references.py", REFERENCES)
    project.run("require=device")
    choose = project.load().choose
    for name in names * 2:
        fill = 0.125 if DTYPES[name].is_float else 1
        result = choose(np.zeros(3, numpy_dtype(name)), fill)
        assert (result.dtype.name, result.astype(float).tolist()) == (name, [fill, 0, fill])


@pytest.mark.slow
@pytest.mark.parametrize("way", ["cc", "clang", "without _Float16"])
def test_conversions_agree_with_ml_dtypes(project, way):
    if way == "clang" and not shutil.which("clang"):
        pytest.skip("needs clang")
    variables = {"clang": {"CC": "clang"}, "without _Float16": {"CFLAGS": "-U__FLT16_MANT_DIG__"}}
    project.write("configs/convert.yaml", CONVERT)
    project.write("kernels/convert.c", CONVERT_C)
    project.write("kernels/references.py", REFERENCES)
    project.run(env=variables.get(way))
    for name in NARROW:
        size = DTYPES[name].size
        narrow = np.arange(1 << 8 * size).astype(f"u{size}").view(numpy_dtype(name))
        # Every tie of each type is among these, with a neighbour on either side.
        steps = np.arange(1 << 20, dtype=np.uint32) << 12
        wide = np.concatenate([steps - 1, steps, steps + 1]).view(np.float32)
        widened, narrowed = project.load().convert(narrow, wide)
        with np.errstate(all="ignore"):
            pairs = (widened, narrow.astype("f4")), (narrowed, wide.astype(narrow.dtype))
            for got, wanted in ((a.astype("f4"), b.astype("f4")) for a, b in pairs):
                np.testing.assert_array_equal(got, wanted, name)
                assert (np.signbit(got) == np.signbit(wanted))[got == got].all()


INVERT = """\
inputs:
  x: int4[m, k]
  weights: float32[k]
outputs:
  out: int4[m, k]
  dots: float32[m]
reference: references.py:invert
implementations:
  loop: {backend: c, source: invert.c.j2}
"""
INVERT_C = """\
{{ signature }} {
    for (int64_t row = 0, bytes = (k + 1) / 2; row < m; row++) {
        dots[row] = 0;
        for (int64_t i = 0; i < k; i++) {
            int value = kernmill_int4_get(x + row * bytes, i);
            kernmill_int4_set(out + row * bytes, i, ~value);
            dots[row] += value * weights[i];
        }
    }
}
"""


@pytest.mark.slow
def test_int4_is_held_in_pairs_with_the_low_nibble_first(project):
    project.write("configs/invert.yaml", INVERT)
    project.write("kernels/invert.c.j2", INVERT_C)
    project.write("kernels/references.py", REFERENCES)
    project.write(
        "configs/same.yaml",
        """\
        inputs: {x: "int4[n]"}
        outputs: {out: "int4[n]"}
        reference: references.py:same
        implementations:
          loop: {backend: c, source: same.c.j2}
        """,
    )
    body = "{{ signature }} { for (int64_t i = 0; i < n / 2; i++) out[i] = x[i]; }"
    project.write("kernels/same.c.j2", body)
    project.run()
    lib, pairs = project.load(), np.uint8([[0xF1, 0x78]])  # 1, -1, -8, 7
    out, dots = lib.invert(pairs, np.float32([1, 10, 100, 1000]))
    assert (out.tolist(), dots.tolist()) == ([[0x0E, 0x87]], [6191])
    assert lib.invert(pairs, np.float32([1, 10, 100]))[1] == -809
    assert lib.same(pairs[0]).tolist() == [0xF1, 0x78]
    with pytest.raises(ValueError, match=r"x has shape \(1, 2\), but .* \(1, 3\) in pairs"):
        lib.invert(pairs, np.ones(5, "f"))
    with pytest.raises(TypeError, match="must be uint8 that holds int4"):
        lib.same(np.int8([1]))
    project.edit("kernels/invert.c.j2", "x + row * bytes, i)", "x + row * bytes, i ^ (k > 3))")
    assert "are wrong" in project.fail()
