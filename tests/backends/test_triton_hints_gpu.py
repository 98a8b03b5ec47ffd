"""A hinted variant with several binaries runs exactly one of them for each call."""

import itertools

import pytest

from needs import needs_gpu
from support import CHECKOUT

pytestmark = [needs_gpu, pytest.mark.slow]


def test_each_binary_is_right_on_its_calls(project):
    torch = pytest.importorskip("torch")
    project.copy_in(CHECKOUT / "tests/projects/hints")
    project.run("targets=sm_90")
    assert len(project.shipped("window")[0]["launches"]) > 1
    window = project.load().window
    for m, n, width, start, step in itertools.product(
        (1, 7, 16), (80, 99), (16, 21), (3, 16), (1, 2)
    ):
        x = torch.randn(m, n, device="cuda").half()
        out, first = window(x, width, start, step)
        assert torch.equal(out, x[:, start::step][:, :width])
        assert torch.equal(first, x[:, 0])
