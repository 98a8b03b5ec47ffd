"""JAX and torch.compile on an H100. To use a bundle of these kernels, name it in GPU_BUNDLE."""

import os
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernmill_runtime
from kernmill_runtime import ArgumentValueError, NoGradientError
from kernmill_runtime.native import extension
from needs import needs_gpu
from support import CHECKOUT

pytestmark = needs_gpu

X = np.arange(-600, 600, dtype=np.float32).reshape(30, 40)


@pytest.fixture(scope="module")
def bundle(shared_project):
    if given := os.environ.get("GPU_BUNDLE"):
        return given
    shared_project.copy_in(CHECKOUT / "tests/projects/gpu")
    (shared_project / "configs/softmax.yaml").unlink()  # these tests need only a few variants
    for name, dtype in (("fill", "bfloat16"), ("shift", "float32")):
        config = shared_project / f"configs/{name}.yaml"
        config.write_text(re.sub(r"(?m)^types:.*", f"types: {{T: [{dtype}]}}", config.read_text()))
    shared_project.run("require=device")
    return shared_project / "generated/bundle"


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("JAX has no plugin for the GPU")
    return jax


@pytest.fixture(params=["extension", "python"])
def lib(request, bundle, jax, monkeypatch):
    """With counters, the handler in Python runs each call. Without, it must run none."""
    if request.param == "extension":
        if not extension:
            pytest.skip("the C extension is not built")

        def refuse(frame):
            raise AssertionError("Python ran the call")

        monkeypatch.setattr("kernmill_runtime.xla_handler._run", refuse)
    return kernmill_runtime.load(bundle, counters=request.param == "python")


def test_jax_calls_are_ordered_with_xlas_own_work(lib, jax):
    def model(x, bias):
        for _ in range(10):
            x = lib.affine(jax.numpy.roll(x, 1, 0), -1, bias) + 1
        return lib.affine(lib.copy(x), activation="relu")

    x = np.arange(2048 * 2048, dtype=np.float32).reshape(2048, 2048) % 1001 - 500
    for function in (model, jax.jit(model)):
        result = function(jax.numpy.asarray(x), jax.numpy.asarray(x[0]))
        assert {each.platform for each in result.devices()} == {"gpu"}
        assert_array_equal(result, np.maximum(np.roll(x, 10, 0), 0))


def test_jax_workspaces_updates_and_described_outputs(lib, jax):
    def model(x):
        filled = lib.fill(2.5, out=jax.ShapeDtypeStruct((3,), "bfloat16"))
        return lib.total(x), lib.total(x + 1), lib.shift(2, x=x.astype("float32")), filled

    x = np.arange(30_000, dtype=np.int32)
    with jax.enable_x64():
        for _ in range(2):
            total, more, shifted, filled = jax.jit(model)(x)
            assert (total, more - total, filled.tolist()) == (x.sum(), x.size, [2.5] * 3)
            assert_array_equal(shifted, x + 2)


def test_xla_transposes_what_a_kernel_takes_only_transposed(lib, jax):
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, shape).astype("f") for shape in ((2, 48, 32), (2, 32, 16)))
    assert_allclose(jax.jit(lib.product)(a, b), a @ b)
    assert_allclose(jax.vmap(lib.product)(jax.numpy.asarray(a), b), a @ b)


def test_jax_scalars_may_be_traced_or_change(lib, jax):
    x = jax.numpy.asarray(X)
    _, seen = jax.lax.scan(lambda _, step: (None, lib.affine(x, step)), None, np.arange(4))
    assert_array_equal(seen, [step * X for step in range(4)])
    for step in range(8):
        assert_array_equal(lib.affine(x, step + 0.5), (step + 0.5) * X)


def test_jax_errors_come_while_tracing(bundle, jax):
    lib = kernmill_runtime.load(bundle)
    with pytest.raises(ArgumentValueError, match="copy: the kernel requires"):
        jax.jit(lib.copy)(X[:, 1:])
    with pytest.raises(NoGradientError, match="affine"):
        jax.grad(lambda x: lib.affine(x).sum())(X)
    with pytest.raises(ArgumentValueError, match="affine: no variant runs on this cpu"):
        lib.affine(jax.device_put(X, jax.devices("cpu")[0]))


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_torch_compile(bundle, torch, mode):
    lib = kernmill_runtime.load(bundle)

    def model(x, bias):
        y = lib.affine(x + 1, 2.0, bias, activation="relu")
        lib.affine(y, out=(out := torch.empty_like(y)))
        lib.shift(3.0, x=out.view(-1))
        return out * 2, lib.total(out.view(-1).int())

    torch._dynamo.reset()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, mode=mode)
    for rows in (30, 17, 17, 17):
        x = torch.randint(-9, 9, (rows, 40), device="cuda").float()
        bias = torch.randint(-9, 9, (40,), device="cuda").float()
        with torch._dynamo.config.patch(error_on_recompile=rows != 30):
            doubled, total = compiled(x, bias)
        wanted = (2 * (x + 1) + bias).relu() + 3
        assert torch.equal(doubled, 2 * wanted) and total == wanted.sum()


def test_a_cuda_graph_does_not_keep_a_scalar_that_changes(bundle, torch):
    lib, x = kernmill_runtime.load(bundle), torch.ones(4, 8, device="cuda")
    torch._dynamo.reset()
    model = torch.compile(
        lambda s: lib.affine(x + 1, s) + 1, fullgraph=True, mode="reduce-overhead"
    )
    for held in (float, torch.tensor):
        for scale in (2.0, 3.0, 4.0, 5.0, 6.0):
            with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):  # probing takes long
                assert (model(held(scale)) == 2 * scale + 1).all()
