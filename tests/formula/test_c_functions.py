"""The accuracy and vectorisation of the math functions that formulas use in C."""

import ctypes
import math
import re
import subprocess

import numpy as np
import pytest

from formula_configs import elementwise
from kernmill.formula.implementation import implementation
from needs import needs_x86
from support import REAL_CC


def compiled(program, folder, *flags):
    keys = implementation(program, "c")
    (folder / "f.c").write_text("#include <stdint.h>\n" + keys["source"])
    command = [
        REAL_CC,
        "-O3",
        "-shared",
        "-fPIC",
        "-Wall",
        "-Werror",
        "f.c",
        *keys["flags"],
        *flags,
        "-lm",
    ]
    subprocess.run(command, cwd=folder, check=True)


LAST_PLACES = {
    "exp": 2,
    "exp2": 2,
    "log": 2,
    "log2": 2,
    "erf": 2,
    "tanh": 3,
    "sin": 1,
    "cos": 1,
    "power": 1,
}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", LAST_PLACES)
def test_the_accuracy_of_each_function(name, dtype, tmp_path):
    if np.finfo(np.longdouble).eps >= np.finfo(dtype).eps:
        pytest.skip("needs a wider float for the true values")
    rng, count, info = np.random.default_rng(0), 1 + (name == "power"), np.finfo(dtype)
    compiled(elementwise(name, dtype, count), tmp_path, "-march=native", "-o", "f.so")
    corners = np.array(
        [0, -0.0, 1, -1, 2, -2, 0.5, 3, -3, np.inf, -np.inf, np.nan, info.max, info.tiny / 4], dtype
    )
    any_bits = np.frombuffer(rng.bytes(20000 * info.bits // 8), dtype)
    drawn = [rng.uniform(-reach, reach, 20000) for reach in (1, 6, 150, 1100)]
    with np.errstate(all="ignore"):
        x = np.concatenate([np.repeat(corners, corners.size), any_bits + 0, *drawn]).astype(dtype)
        y = np.concatenate(
            [np.tile(corners, corners.size), rng.integers(-20, 20, 100000) / 2]
        ).astype(dtype)
        given, got = (x, y)[:count], np.empty_like(x)
        pointers = (ctypes.c_void_p(each.ctypes.data) for each in (*given, got))
        ctypes.CDLL(tmp_path / "f.so").run(*pointers, ctypes.c_int64(x.size))
        function = np.vectorize(math.erf) if name == "erf" else getattr(np, name)
        wanted = function(*(each.astype(np.longdouble) for each in given))
        rounded = wanted.astype(dtype)
        errors = np.abs(got - wanted) / np.spacing(np.abs(rounded))
    is_special = ~np.isfinite(rounded)
    np.testing.assert_array_equal(got[is_special], rounded[is_special])
    assert errors[~is_special].max() < LAST_PLACES[name]


@needs_x86
@pytest.mark.parametrize("name", LAST_PLACES)
def test_each_function_is_vectorised(name, tmp_path):
    compiled(
        elementwise(name, "float32", 1 + (name == "power")), tmp_path, "-march=x86-64-v3", "-S"
    )
    assembly = (tmp_path / "f.s").read_text()
    assert re.search(r"vfn?m(add|sub)\d+p[sd].*ymm", assembly) and "call" not in assembly
