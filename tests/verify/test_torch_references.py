"""References with `arrays: torch`. `test_comparison.py` compares their verdicts with NumPy's."""

import importlib.util
import re

import numpy as np
import pytest

from kernmill.errors import BuildError
from sample_config import read

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")

CONFIG = """\
inputs: {x: "float32[m, n]", dy: "float32[m, n]"}
outputs: {dx: "float32[m, n]"}
implementations: {k: {backend: c, source: grad.c.j2}}
reference: %s
"""
IN_TORCH = CONFIG % '{function: "grad.py:f", arrays: torch}'
REFERENCE = """\
import torch

def f(x, dy):
    x.requires_grad_()
    torch.nn.functional.silu(x.float()).backward(dy)
    return x.grad
"""
SOURCE = """\
#include <math.h>
{{ signature }} {
    for (int64_t i = 0; i < m * n; i++) {
        float s = 1 / (1 + expf(-x[i]));
        dx[i] = dy[i] * s * (1 + x[i] * (1 - s));
    }
}
"""


def test_numpy_is_the_same_reference_in_either_spelling():
    short, long = "grad.py:f", '{function: "grad.py:f", arrays: numpy}'
    assert read(CONFIG % short).reference == read(CONFIG % long).reference
    assert read(CONFIG % short).reference != read(IN_TORCH).reference


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("{arrays: torch}", "function"),
        ('{function: "grad.py:f", arrays: jax}', "torch"),
        ('{function: "grad.py:f", array: torch}', "did you mean arrays"),
        ("{function: grad.py}", "file.py:function"),
    ],
)
def test_errors_name_their_line(value, cause):
    with pytest.raises(BuildError, match=f"^configs/k.yaml:4: .*{re.escape(cause)}"):
        read(CONFIG % value)


@pytest.fixture
def gradient(project):
    project.write("configs/grad.yaml", IN_TORCH)
    project.write("kernels/grad.py", REFERENCE)
    project.write("kernels/grad.c.j2", SOURCE)
    return project


@pytest.mark.slow
@needs_torch
def test_autograd_checks_a_backward_kernel(gradient):
    gradient.run()
    assert [variant["evidence"] for variant in gradient.report()] == ["device"]
    gradient.edit("kernels/grad.c.j2", "dy[i] * s", "1.0005f * dy[i] * s")
    assert "elements of dx are wrong" in gradient.fail()
    gradient.write("configs/grad.yaml", CONFIG % "grad.py:f")
    assert "arrays: torch" in gradient.fail()


@pytest.mark.slow
@needs_torch
def test_a_divisor_of_zero_is_refused_where_numpy_would_refuse_it():
    from kernmill.verify.torch_arrays import Float64Mode, call_with_tensors

    def call(scale):
        arguments = {"x": np.ones(2), "scale": scale}
        return call_with_tensors(lambda x, scale: x.float() / scale, arguments, Float64Mode())

    with np.errstate(divide="raise"):
        assert call(3).tolist() == [1 / 3, 1 / 3]
        with pytest.raises(ZeroDivisionError):
            call(0)
    assert np.isinf(call(0)).all()


@pytest.mark.slow
def test_a_torch_that_does_not_import(gradient):
    gradient.write("site-packages/torch/__init__.py", "raise ImportError('no libtorch')")
    output = gradient.fail(env={"PYTHONPATH": str(gradient / "site-packages")})
    assert "no libtorch" in output and "pip install torch" in output
