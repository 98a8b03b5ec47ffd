"""Direct calls inside torch.compile(fullgraph=True)."""

import subprocess
import sys
import types

import numpy as np
import pytest

import kernmill_runtime
from kernmill_runtime import ArgumentTypeError, NoGradientError
from support import CHECKOUT

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow

IN_C = "\nimplementations: {cpu: {backend: c}}"
X = torch.arange(-6.0, 6).view(3, 4)


@pytest.fixture
def lib(calls_bundle):
    torch._dynamo.reset()
    return kernmill_runtime.load(calls_bundle, counters=True)


def compiled(function, graphs=None, **options):
    def backend(graph, inputs):
        if graphs is not None:
            graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    return torch.compile(function, backend=backend, **{"fullgraph": True} | options)


@pytest.fixture
def inductor(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    # Without vectors, Inductor does not spend a minute on probing the C++ compiler.
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):
        yield lambda function, **options: torch.compile(function, fullgraph=True, **options)


class Layer(torch.nn.Module):
    def __init__(self, holder):
        super().__init__()
        self.holder = holder

    def forward(self, x):
        return (self.holder if callable(self.holder) else self.holder.affine)(x, 2.0)


def as_a_wheel(lib):
    package = types.ModuleType("package")
    package.__getattr__ = lambda name: vars(package).setdefault(name, getattr(lib, name))
    return lambda x: package.affine(x, 2.0)


SPELLINGS = {
    "attribute": lambda lib: lambda x: lib.affine(x, 2.0),
    "item": lambda lib: lambda x: lib["affine"](x, 2.0),
    "global": lambda lib: eval("lambda x: lib.affine(x=x, scale=2)", {"lib": lib}),
    "kernel": lambda lib: lambda x, affine=lib.affine: affine(x, 2.0),
    "module with a library": Layer,
    "module with a kernel": lambda lib: Layer(lib.affine),
    "class attribute": lambda lib: Layer(type("Holder", (), {"affine": lib.affine})()),
    "wheel": as_a_wheel,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_kernel_is_found_wherever_it_is_held(lib, spelling):
    graphs = []
    model = compiled(SPELLINGS[spelling](lib), graphs)
    for _ in range(2):
        assert torch.equal(model(X), 2 * X)
        lib.affine(X), lib.total(X[0].int())  # look-ups outside must not fail its guards
    assert (len(graphs), lib.affine.counters().calls) == (1, 4)


def test_a_kernel_itself_can_be_compiled(lib):
    assert torch.equal(compiled(lib.affine)(X, 2.0), 2 * X)


def test_every_kind_of_argument_with_dynamic_shapes(lib):
    graphs = []

    def model(x, bias, scale, flags, out):
        lib.await_flag(flags=flags)
        y = lib.affine(lib.affine(x, bias=None), scale, bias, activation="relu")
        same = lib.affine(y, np.float32(2), out=out[:, 1:])
        shifted, seen = lib.shift(x.shape[0], x[0].to(torch.int8))
        return same + 1, shifted, seen

    model = compiled(model, graphs, dynamic=True)
    for m, n in ((3, 4), (5, 7), (9, 3)):
        x, bias, scale = torch.randn(m, n), torch.randn(n), torch.tensor(float(n))
        flags, out = torch.zeros(2, dtype=torch.int32), torch.zeros(m, n + 1)
        result, shifted, seen = model(x, bias, scale, flags, out)
        wanted = 2 * (n * x + bias).relu()
        torch.testing.assert_close((result, out[:, 1:]), (wanted + 1, wanted))
        assert torch.equal(shifted, x[0].to(torch.int8) + m)
        assert (seen, flags.tolist(), out[:, 0].any()) == (m, [1, 0], False)
    assert len(graphs) == 1


@pytest.mark.parametrize("kind", [float, int])
def test_a_changing_scalar_is_compiled_twice_at_most(lib, kind):
    graphs = []
    model = compiled(lambda x, scale: lib.affine(x, scale), graphs)
    for scale in map(kind, np.arange(2.1, 14)):
        assert torch.equal(model(X, scale), X * scale)
    assert len(graphs) == 2


def test_two_libraries_with_one_kernel_name_stay_apart(lib, calls_bundle):
    other = kernmill_runtime.load(calls_bundle, counters=True)
    model = compiled(lambda library, x: library.affine(x))
    for library in (lib, other, lib):
        model(library, X)
    assert [each.affine.counters().calls for each in (lib, other)] == [2, 1]


def test_backward_names_the_kernel(lib):
    for model in (lambda w: lib.affine(w) + w, lambda w: lib.affine(w, out=X.clone()) + w):
        result = compiled(model)(torch.nn.Parameter(X.clone()))
        with pytest.raises(NoGradientError, match="affine"):
            result.sum().backward()


def test_errors_name_the_kernel_and_the_cause(lib):
    for model, cause in [
        (lambda x: lib.affine(x.double()), "affine: x is float64"),
        (lambda x: lib.affine(x, bias=x[:, 0]), r"affine: bias has shape"),
        (lambda x: lib.affine(x, activation="tanh"), "activation must be"),
        (lambda x: lib.affine(x, gain=2), "has no argument gain"),
    ]:
        with pytest.raises(torch._dynamo.exc.TorchDynamoException, match=cause):
            compiled(model)(X)
    with pytest.raises(ArgumentTypeError, match="affine: has no argument gain"):
        compiled(lambda x: lib.affine(x, gain=2), fullgraph=False)(X)


def test_numpy_arrays_break_the_graph(lib):
    result = compiled(lambda x: lib.affine(x + 1, 2.0), fullgraph=False)(X.numpy())
    np.testing.assert_array_equal(result, 2 * X.numpy() + 2)


@pytest.fixture(scope="module")
def views_bundle(shared_project):
    shared_project.copy_in(CHECKOUT / "tests/projects/views")
    shared_project.run()
    return shared_project / "generated/bundle"


@pytest.mark.parametrize("dynamic", [False, True])
def test_inductor_passes_views_as_they_are(views_bundle, inductor, monkeypatch, dynamic):
    lib, addresses = kernmill_runtime.load(views_bundle, counters=True), []
    for kernel in (lib.product, lib.rows):
        monkeypatch.setattr(kernel, "_run", watched(kernel._run, addresses))

    def model(qkv, cache):
        q, k, v = qkv.unbind(2)
        lib.rows(q, v, cache[:, :, 1], out=cache[:, :, 0])
        return lib.product(q, k.mT)

    model = inductor(model, dynamic=dynamic)
    for tokens in (5, 6) if dynamic else (5,):
        qkv, cache = torch.randn(2, tokens, 3, 8), torch.ones(2, tokens, 2, 8)
        (q, k, v), addresses[:] = qkv.unbind(2), []
        with torch._dynamo.config.patch(error_on_recompile=tokens > 5):
            torch.testing.assert_close(model(qkv, cache), q @ k.mT)
        torch.testing.assert_close(cache, torch.stack([q + v, 1 + q], 2))
        views = (q, v, *cache.unbind(2), q, k)
        assert sorted(addresses) == sorted(each.data_ptr() for each in views)
    assert lib.product.counters().copied == lib.rows.counters().copied == 0


def test_leading_axes_whose_length_depends_on_data(views_bundle):
    product = kernmill_runtime.load(views_bundle).product

    def model(x, multiply):
        kept = x[x[:, 0, 0] > 0]
        return multiply(kept, kept.mT), multiply(x[:1], kept.mT), multiply(kept, x[:1].mT)

    x = torch.arange(-12.0, 18).view(5, 2, 3)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        torch.testing.assert_close(compiled(model)(x, product), model(x, torch.matmul))


def watched(run, addresses):
    def run_and_note(args, kwargs):
        addresses.extend(a.data_ptr() for a in (*args, *kwargs.values()) if torch.is_tensor(a))
        return run(args, kwargs)

    return run_and_note


def test_inductor_keeps_a_copy_that_a_kernel_writes(lib, inductor):
    def model(x):
        y = lib.affine(x)
        lib.affine(y, 2.0, y[0], out=(out := y.clone()))
        return lib.affine(out, x[2, 0])

    torch.testing.assert_close(inductor(model)(X), X[2, 0] * (2 * X + X[0]))


IN_ANOTHER_PROCESS = """\
import sys, kernmill_runtime
lib = kernmill_runtime.load(sys.argv[1])
assert "torch" not in sys.modules
import torch
with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):
    print(torch.compile(lambda x: lib.double(x)[1:], fullgraph=True)(torch.arange(3.0)).tolist())
if kernmill_runtime.native.extension:  # which first met torch inside a compiled graph
    lib.double._call = None
    lib.double(torch.ones(5))
"""


def test_the_disk_cache_follows_a_rebuilt_kernel(project, inductor):
    """Each process gives its op the same name, and imports torch after it has loaded the bundle."""
    for dtype, wanted in (("float32", "[2.0, 4.0]"), ("int32", "[2, 4]")):
        signature = f'inputs: {{x: "float32[n]"}}\noutputs: {{out: "{dtype}[n]"}}\n'
        project.write("configs/double.yaml", f"{signature}formula: out = 2 * x{IN_C}")
        project.run()
        command = [sys.executable, "-c", IN_ANOTHER_PROCESS, project / "generated/bundle"]
        assert subprocess.check_output(command, text=True).strip() == wanted
