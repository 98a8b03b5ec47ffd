"""Calls with JAX's arrays on the CPU, eager and under its transformations."""

import gc
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernmill_runtime
from kernmill_runtime import ArgumentTypeError, ArgumentValueError, NoGradientError
from kernmill_runtime.native import extension
from support import CHECKOUT

jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = pytest.mark.slow

X = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)
IN_C = "\nimplementations: {cpu: {backend: c}}"
CONFIGS = {
    "stepped": 'inputs: {x: "float32[n]", step: int64, rate: float64 = 1}\n'
    'outputs: {out: "float32[n]"}\nrequires: step >= 0\nshapes: {n: 4, step: 3}\n'
    "formula: out = x * rate + step" + IN_C,
    "fill": 'inputs: {value: float32}\noutputs: {out: "float32[n]"}\nformula: out = value' + IN_C,
}


@pytest.fixture(autouse=True)
def on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture
def lib(calls_bundle):
    return kernmill_runtime.load(calls_bundle)


@pytest.fixture(scope="module")
def more_bundle(shared_project):
    shared_project.copy_in(CHECKOUT / "tests/projects/views")
    for name, text in CONFIGS.items():
        shared_project.write(f"configs/{name}.yaml", text)
    shared_project.run()
    return shared_project / "generated/bundle"


@pytest.fixture
def more(more_bundle):
    return kernmill_runtime.load(more_bundle)


@pytest.fixture(params=["eager", "jit"])
def run(request):
    """Calls a function on JAX's copies of the arrays."""
    wrap = jax.jit if request.param == "jit" else lambda function: function
    return lambda function, *arrays: wrap(function)(*map(jnp.asarray, arrays))


def test_scalars_options_and_optional_tensors(lib, run):
    result = run(lambda x, bias: lib.affine(lib.affine(x), 2, bias, activation="relu"), X, X[2])
    assert isinstance(result, jax.Array)
    assert_array_equal(result, np.maximum(2 * X + X[2], 0))
    assert_array_equal(run(lambda x, s: lib.affine(x=x, scale=s, bias=None), X, 3.0), 3 * X)
    assert_array_equal(run(lambda x: lib.affine(x, bias=X[0]), X), X + X[0])
    assert run(lib.affine, X[:0]).shape == (0, 4)


def test_several_outputs_workspaces_and_alignment_guards(lib, run):
    for amount in (1, np.int8(2), jnp.bfloat16(3)):
        out, seen = run(lib.shift, amount, jnp.ones(3, jnp.bfloat16))
        assert (out.dtype, out.tolist(), seen) == (jnp.bfloat16, [amount + 1] * 3, amount)
    assert_array_equal(run(lib.doubled, X[0], X[1]), 2 * X[0] + X[1])
    with pytest.raises(TypeError, match="total: JAX makes int64 arrays only with jax_enable_x64"):
        run(lib.total, np.arange(4, dtype=np.int32))
    with jax.enable_x64():
        for _ in range(2):
            assert run(lib.total, np.arange(40, dtype=np.int32)) == 780


def test_updates_are_returned_after_the_outputs(lib, more, run):
    flags = jnp.zeros(2, jnp.int32)
    assert run(lambda each: lib.await_flag(flags=each), flags).tolist() == [1, 0]
    assert flags.tolist() == [0, 0]
    out, total = run(lambda x: more.rows(x, x[0], x), X)
    assert_array_equal((out, total), (X + X[0], 2 * X))


def test_a_donated_update_is_written_in_place(lib):
    flags = jnp.zeros(2, jnp.int32) + 0
    address = flags.unsafe_buffer_pointer()
    result = jax.jit(lambda each: lib.await_flag(0, each), donate_argnums=0)(flags)
    assert (result.tolist(), result.unsafe_buffer_pointer()) == ([1, 0], address)


@pytest.mark.parametrize("name", ["product", "dense"])
def test_any_rank_broadcasting_and_zeroed_outputs(more_bundle, run, name):
    kernel = kernmill_runtime.load(more_bundle, counters=True)[name]
    random = np.random.default_rng(0)
    for shapes in [((2, 1, 3, 4), (5, 4, 2)), ((2, 3, 4), (4, 2)), ((4,), (2, 4, 3)), ((4,), (4,))]:
        a, b = (random.standard_normal(shape, np.float32) for shape in shapes)
        assert_allclose(run(kernel, a, b), a @ b, atol=1e-5)
    assert (kernel.counters().calls, kernel.counters().copied) == (4, 0)


def test_an_output_is_described_and_never_passed(lib, more, run):
    described = jax.ShapeDtypeStruct((3,), "float32")
    assert run(lambda value: more.fill(value, out=described), 2.0).tolist() == [2] * 3
    with pytest.raises(ValueError, match="affine: out is read-only, as every JAX array is"):
        run(lambda x: lib.affine(x, out=x + 1), X)


def test_frameworks_may_be_mixed_outside_jit(lib):
    out = np.zeros_like(X)
    assert lib.affine(jnp.asarray(X), 2, out=out) is out
    assert_array_equal((out, lib.affine(X, jnp.float32(2))), (2 * X, 2 * X))
    with pytest.raises(ArgumentValueError, match="out is read-only"):
        jax.jit(lambda x: lib.affine(x, out=out))(X)


def test_errors_come_while_tracing(lib, more):
    for function, kind, cause in [
        (lambda x: lib.affine(x.astype("int32")), ArgumentTypeError, "affine: x is int32"),
        (lambda x: lib.affine(x, bias=x[:, 0]), ArgumentValueError, "affine: bias has shape"),
        (lambda x: lib.affine(x, bias=np.ones(4)), ArgumentTypeError, "bias is float64"),
        (lambda x: lib.affine(x, activation="tanh"), ArgumentValueError, "activation must be"),
        (lambda x: lib.affine(x, x[0]), ArgumentTypeError, "affine: scale must be a number"),
        (lambda x: lib.affine(x, 1e60), ArgumentValueError, "affine: scale"),
        (lambda x: more.stepped(x[0], -1), ArgumentValueError, "stepped: .*requires `step >= 0`"),
        (lambda x: more.stepped(x[0], x[0, 0]), ArgumentTypeError, "step must be an integer"),
    ]:
        with pytest.raises(kind, match=cause):
            jax.eval_shape(function, X)


def test_a_traced_scalar_is_checked_when_it_is_known(more):
    stepped = jax.jit(more.stepped)
    assert_array_equal(stepped(X[0], 5), X[0] + 5)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=r"stepped: .*`step >= 0`"):
        stepped(X[0], -1).block_until_ready()


def test_a_changing_scalar_is_not_compiled_in_and_keeps_its_bits(more):
    x = jnp.ones(1)
    for step in range(12):
        assert more.stepped(x, step, 0.5) == step + 0.5
    compiled = len(more.stepped._jax_caller._functions)
    assert more.stepped(x, 2**40, 1e-300 - 2**40) == more.stepped(
        np.ones(1, "f"), 2**40, -(2.0**40)
    )
    assert len(more.stepped._jax_caller._functions) == compiled < 12
    with pytest.raises(ArgumentValueError, match="requires `step >= 0`"):
        more.stepped(x, -1)


def test_scan_and_vmap(lib, more):
    def body(carry, step):
        return more.stepped(carry, step), lib.affine(carry[None], step)

    last, seen = jax.lax.scan(body, jnp.ones(2), jnp.arange(4))
    assert (last.tolist(), seen[:, 0, 0].tolist()) == ([7, 7], [0, 1, 4, 12])
    stack, scales = np.stack([X, X + 1], 2), np.float32([2, 3])
    mapped = jax.vmap(lib.affine, (2, 0, None))(stack, scales, X[0])
    assert_array_equal(mapped, [2 * X + X[0], 3 * (X + 1) + X[0]])


def test_vmap_of_a_broadcasting_kernel_is_one_call(more_bundle):
    product = kernmill_runtime.load(more_bundle, counters=True).product
    a, b = np.stack([X, 2 * X]), np.stack([X.T, X.T + 1, X.T + 2])
    assert_array_equal(jax.vmap(product, (0, None))(a, b), a[:, None] @ b)
    assert product.counters().calls == 1
    assert_array_equal(jax.vmap(product, (0, None))(X, b), (X @ b).swapaxes(0, 1))


def test_differentiating_names_the_kernel(lib):
    for transform in (jax.grad, jax.jacfwd, lambda function: jax.grad(jax.jit(function))):
        with pytest.raises(NoGradientError, match="affine: this kernel has no gradient"):
            transform(lambda x: (lib.affine(x) + x).sum())(X)
    around = jax.grad(lambda x: (x * lib.affine(jax.lax.stop_gradient(x), 2)).sum())
    assert_array_equal(around(X), 2 * X)
    doubled = jax.custom_vjp(lambda x: lib.affine(x, 2))
    doubled.defvjp(lambda x: (doubled(x), None), lambda _, gradient: (doubled(gradient),))
    assert_array_equal(jax.jit(jax.grad(lambda x: doubled(x).sum()))(X), np.full_like(X, 2))


def test_an_executable_outlives_its_library_and_keeps_to_it(calls_bundle):
    libraries = [kernmill_runtime.load(calls_bundle, counters=True) for _ in range(2)]
    first, second = (jax.jit(each.affine).lower(X).compile() for each in libraries)
    counters = libraries[1].affine.counters
    del libraries
    gc.collect()
    jax.clear_caches()
    assert_array_equal([first(X), first(X), second(X)], [X] * 3)
    assert counters().calls == 1


@pytest.mark.skipif(not extension, reason="the C extension is not built")
def test_xla_runs_calls_without_python(lib, more, monkeypatch):
    def model(x, step, flags):
        y = more.dense(lib.affine(x, step / 2, x[0]), x.T)
        return more.stepped(y[0], -step), lib.total(x[0].astype("int32")), lib.await_flag(0, flags)

    def refuse(frame):
        raise AssertionError("Python ran the call")

    monkeypatch.setattr("kernmill_runtime.xla_handler._run", refuse)
    with jax.enable_x64():
        for step in (np.int32(-2), np.int64(-4)):
            stepped, total, flags = jax.jit(model)(X, step, np.zeros(2, "int32"))
            assert_array_equal(stepped, ((step / 2 * X + X[0]) @ X.T)[0] - step)
            assert (total, flags.tolist()) == (-18, [1, 0])
    tiny = np.full((1, 1), 1e-40, np.float32)
    assert np.asarray(lib.affine(jnp.asarray(tiny), 2)) == 2 * tiny > 0


def test_without_jit(lib):
    with jax.disable_jit():
        assert_array_equal(lib.affine(jnp.asarray(X), 2), 2 * X)


IN_ANOTHER_PROCESS = """\
import sys, jax, kernmill_runtime
lib, hits = kernmill_runtime.load(sys.argv[1]), []
jax.monitoring.register_event_listener(lambda name, **_: hits.append(name.endswith("cache_hits")))
rows, x = jax.P("rows"), jax.numpy.arange(4.0)
with jax.set_mesh(jax.make_mesh((2,), ("rows",))):
    sharded = jax.shard_map(lambda a: lib.double(a) + a, in_specs=rows, out_specs=rows)
    x, hits[:] = jax.device_put(x, rows), []
    print(jax.jit(sharded)(x).tolist(), any(hits))
"""


def test_the_disk_cache_shard_map_and_no_extension(project, tmp_path):
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "2",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def printed(**more):
        command = [sys.executable, "-c", IN_ANOTHER_PROCESS, project / "generated/bundle"]
        return subprocess.check_output(command, env=environment | more, text=True).strip()

    project.kernel()
    project.run()
    assert printed() == "[0.0, 3.0, 6.0, 9.0] False"
    assert printed(KERNMILL_NO_EXTENSION="1") == "[0.0, 3.0, 6.0, 9.0] True"
    project.edit("kernels/double/loop.c.j2", "2 *", "3 *")
    project.edit("kernels/double/reference.py", "2 *", "3 *")
    project.run()
    assert printed().startswith("[0.0, 4.0, 8.0, 12.0]")
