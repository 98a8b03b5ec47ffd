"""Views, broadcast copies and zeroed outputs in each framework that has arrays on a GPU."""

import numpy as np
import pytest

from calling import Foreign
from needs import needs_gpu

pytestmark = needs_gpu

CONFIG = """\
inputs:
  x: {type: "float32[*m, n]", strided: true}
  y: {type: "float32[*m, n]", broadcast: true}
outputs:
  out: {type: "float32[*m, n]", strided: true, zeroed: true}
reference: reference.py:add
implementations:
  rows:
    backend: triton
    source: add.py
    targets: sm_90
    tunables: {BLOCK: 128}
    grid: m * cdiv(n, BLOCK)
"""
SOURCE = """\
import triton
import triton.language as tl


@triton.jit
def add(x, y, out, n, x_stride0, x_stride1, out_stride0, out_stride1, BLOCK: tl.constexpr):
    row = tl.program_id(0) // tl.cdiv(n, BLOCK)
    columns = tl.program_id(0) % tl.cdiv(n, BLOCK) * BLOCK + tl.arange(0, BLOCK)
    inside = columns < n
    total = tl.load(x + row * x_stride0 + columns * x_stride1, mask=inside)
    total += tl.load(y + row * n + columns, mask=inside)
    places = out + row * out_stride0 + columns * out_stride1
    tl.store(places, tl.load(places, mask=inside) + total, mask=inside)
"""


def write_kernel(project):
    project.write("configs/add.yaml", CONFIG)
    project.write("kernels/add.py", SOURCE)
    project.write("kernels/reference.py", "def add(x, y):\n    return x + y\n")


@pytest.fixture(scope="module")
def built(shared_project):
    write_kernel(shared_project)
    shared_project.run("require=device")
    return shared_project


@pytest.mark.parametrize("framework", ["torch", "cupy", "dlpack"])
def test_views_with_a_zeroed_output(built, call_path, framework):
    add = built.load().add
    if framework == "cupy":
        cupy = pytest.importorskip("cupy")
        upload, download = cupy.asarray, cupy.asnumpy
    else:
        torch = pytest.importorskip("torch")
        upload, download = (lambda a: torch.from_numpy(a).cuda()), (lambda a: a.cpu().numpy())
    wrap = Foreign if framework == "dlpack" else lambda array: array
    x, y = np.arange(3 * 6 * 16, dtype=np.float32).reshape(3, 6, 16), np.arange(8, dtype=np.float32)
    for part, copied in [
        (np.s_[..., :8], ("y",)),
        (np.s_[..., ::2], ("y",)),
        (np.s_[:, 1:, 8:], ("x", "y", "out")),
    ]:
        memory, wanted = upload(np.full_like(x, 7)), np.full_like(x, 7)
        wanted[part] = x[part] + y
        arguments = {"x": wrap(upload(x)[part]), "y": wrap(upload(y)), "out": wrap(memory[part])}
        assert add.explain(**arguments).copied == copied
        for _ in range(2):
            add(**arguments)
            assert np.array_equal(download(memory), wanted)
    if framework != "dlpack":  # which cannot allocate on a GPU
        for _ in range(3):
            assert np.array_equal(download(add(upload(x), upload(x))), 2 * x)
