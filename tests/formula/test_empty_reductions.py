"""A formula reduces over no elements as NumPy does, with no listing in `shapes`."""

import json

import numpy as np
import pytest

from formula_configs import TRITON, write
from kernmill_runtime import ArgumentValueError
from needs import needs_triton

pytestmark = pytest.mark.slow

ROWS = "total = sum(x, axis=-1)\naverage = mean(x, axis=-1)"
ROW_ARGUMENTS = {"x": "float32[*m, n]"}, {"total": "float32[*m]", "average": "float32[*m]"}
PRODUCT_ARGUMENTS = {"a": "float32[m, k]", "b": "float32[k, n]"}, {"out": "float32[m, n]"}


def empty(*shape):
    return np.empty(shape, np.float32)


def test_on_the_cpu(project):
    write(project, "rows", ROWS, *ROW_ARGUMENTS)
    write(project, "product", "out = a @ b", *PRODUCT_ARGUMENTS)
    write(project, "largest", "out = max(x, axis=1)", {"x": "float32[m, n]"}, {"out": "float32[m]"})
    write(project, "ratio", "out = sum(x) * (8 // n)", {"x": "float32[n]"}, {"out": "float32"})
    project.run()
    lib = project.load()
    total, average = lib.rows(empty(2, 3, 0))
    assert np.array_equal(total, np.zeros((2, 3)))
    assert np.array_equal(average, np.full((2, 3), np.nan), equal_nan=True)
    assert lib.rows(empty(2, 0, 4))[0].shape == (2, 0)
    out = np.ones((70, 90), np.float32)
    assert not lib.product(empty(70, 0), empty(0, 90), out=out).any()
    with pytest.raises(ArgumentValueError, match=r"requires .*n=0"):
        lib.largest(empty(3, 0))
    with pytest.raises(ArgumentValueError, match="n is 0"):
        lib.ratio(empty(0))


def test_a_reference_need_not_take_empty_arrays(project):
    project.write("kernels/r.py", "def f(x):\n    return x.reshape(-1, x.size).sum()\n")
    arguments = {"x": "float32[n]"}, {"out": "float32"}
    guarded = {"cpu": {"backend": "c", "guard": "n % 4 == 0"}}
    write(project, "total", "out = sum(x)", *arguments, guarded, reference="r.py:f")
    project.run()
    assert project.load().total(empty(0)) == 0


@needs_triton
def test_in_triton(project):
    gpu = {"gpu": TRITON | {"tunables": {"COLUMNS": 128}}}
    write(project, "rows", ROWS, *ROW_ARGUMENTS, gpu)
    write(project, "product", "out = a @ b", *PRODUCT_ARGUMENTS, {"gpu": TRITON})
    gridded = {"gpu": TRITON | {"grid": "min(m * n, 4)", "tunables": {"COLUMNS": 128, "HOLD": 0}}}
    write(project, "gridded", ROWS, *ROW_ARGUMENTS, gridded)
    project.run()
    manifest = json.loads((project / "generated/bundle/manifest.json").read_text())
    for kernel, zeros in (("rows", ["n"]), ("product", ["k"]), ("gridded", [])):
        for variant in manifest["kernels"][kernel]["variants"]:
            assert variant["zeros"] == zeros
            assert variant["binary"]["evidence"] in ("interpreted", "device")
