"""The layouts in memory that verification gives to strided tensors and leading axes."""

import itertools
import random
import shutil

import numpy as np
import pytest

from kernmill.errors import BuildError
from kernmill.verify.array_layouts import StridedArray
from kernmill.verify.variant_under_test import load_variant
from kernmill.verify.views import ViewSolver
from kernmill_runtime.expressions import parse
from sample_config import read

CONFIG = """\
inputs:
  x: {type: "float32[*m, k, n]", strided: true}
outputs:
  out: {type: "float32[*m, k, n]", strided: true}
reference: reference.py:reference
implementations:
  main: {backend: c, source: loop.c.j2}
"""
CALL = {"m": 30, "k": 3, "n": 5}


def solver_for(*guards):
    launch = {"types": {}, "options": {}, "needs": [], "constants": {}, "guards": guards}
    launch |= {"zeros": [], "launches": [], "workspace": []}
    return ViewSolver(read(CONFIG).signature, load_variant(launch), [])


def offsets(array: StridedArray):
    indices = np.array([*itertools.product(*map(range, array.shape))])
    return indices @ array.strides + array.first


@pytest.mark.parametrize(
    "guard",
    [
        "true",
        "stride(x, -1) == 1 and stride(x, 1) % 8 == 0 and leading_size(x, 1) == 1",
        "stride(x, 1) == 1 and stride(out, 2) < 0",
        "stride(x, 1) == stride(out, 1) and stride(x, 1) > n",
        "stride(x, 1) == 2 * n + 1",
        "stride(x, 1) % 8 == 4 and stride(x, 2) == 0",
        "leading_size(x, 2) > 1",
    ],
)
def test_every_view_meets_the_guards_and_no_output_overlaps_itself(guard):
    solver, rng, seen = solver_for(guard), random.Random(0), set()
    assert solver.accepts(CALL)
    finder = solver.view_finder(CALL)
    for turn in range(12):
        rules = finder.broadcast(finder.varied(rng, 1 + turn % 3, 0.7, 0.4, 0.4, 0.3), turn, ())
        assert parse(guard)(solver.scope(CALL) | finder.seen_layouts(rules))
        for array in finder.arrays(rules):
            places = offsets(array)
            assert (places.min(), places.max()) == (0, array.span - 1)
            assert array.name == "x" or len(set(places)) == len(places) == 450
        seen.add(finder.arrays(rules))
    assert len(seen) > 6


def test_padded_tensors_have_different_strides():
    finder = solver_for("stride(x, 1) % 4 == 0", "stride(out, 1) % 4 == 0").view_finder(CALL)
    x, out = finder.arrays(finder.varied(random.Random(0), 3, padded=1))
    assert x.shape == out.shape == (2, 3, 5, 3, 5)
    assert all(a != b for a, b in zip(x.strides[:-1], out.strides[:-1], strict=True))


def test_guards_that_no_view_meets_refuse_the_call():
    assert not solver_for("stride(out, 1) == 0").accepts(CALL)


NORMALIZE = """\
#include <math.h>
{{ signature }} {
    for (int64_t i = 0; i < m; i++) {
        const float *row = x + i * x_stride0;
        double sum = 0;
        for (int64_t j = 0; j < n; j++)
            sum += row[j * x_stride1];
        for (int64_t j = 0; j < n; j++) {
            total[j * total_stride0] += row[j * x_stride1] > 0;
            out[i * out_stride0 + j * out_stride1] = row[j * x_stride1] - sum / n;
        }
    }
}
"""


def centre(project, targets="host"):
    project.write(
        "configs/centre.yaml",
        f"""\
        inputs:
          x: {{type: "float32[*m, n]", strided: true}}
        outputs:
          out: {{type: "float32[*m, n]", strided: true, in_place: x}}
          total: {{type: "int32[n]", strided: true, zeroed: true}}
        reference: reference.py:centre
        shapes: {{m: 8, n: 64}}
        implementations:
          any: {{backend: c, source: loop.c.j2, targets: {targets}}}
          stepped: {{backend: c, source: loop.c.j2, targets: {targets}, guard: "stride(x, 1) > 1"}}
        """,
    )
    project.write("kernels/loop.c.j2", NORMALIZE)
    results = "x - x.mean(1, keepdims=True), (x > 0).sum(0)"
    project.write("kernels/reference.py", f"def centre(x):\n    return {results}\n")


@pytest.mark.slow
def test_views_in_place_and_zeroed_are_verified_replayed_and_tuned(project):
    centre(project)
    project.run()
    assert [row["evidence"] for row in project.report()] == ["device"] * 2
    assert "with x of shape (" in project.run("replay", "centre/stepped*")
    project.run("tune", "budget=1s", env={"KERNMILL_IGNORE_LOAD": "1"})
    x = np.arange(48, dtype="float32").reshape(2, 3, 8)[..., ::2]
    centred = project.load().centre
    assert centred.explain(x).copied == ()
    assert np.array_equal(centred(x)[0], x - x.mean(-1, keepdims=True))
    assert "centre m:8,n:64 on" in project.run("bench", env={"KERNMILL_IGNORE_LOAD": "1"})


@pytest.mark.slow
@pytest.mark.skipif(
    not all(map(shutil.which, ("qemu-aarch64", "aarch64-linux-gnu-gcc"))),
    reason="needs qemu-user and gcc-aarch64-linux-gnu",
)
def test_a_zeroed_view_is_cleared_in_the_memory_of_qemu(project):
    centre(project, "aarch64")
    project.run("verify:centre/any*")
    assert "emulated" in {row.get("evidence") for row in project.report()}


def test_a_formula_is_not_compiled_for_a_strided_tensor():
    config = CONFIG.replace("reference: reference.py:reference", "formula: out = 2 * x")
    assert read(config).implementations[0].sources  # it can still be the reference
    with pytest.raises(BuildError, match="a formula cannot be compiled for the strided tensor x"):
        read(config.replace(", source: loop.c.j2", ""))
