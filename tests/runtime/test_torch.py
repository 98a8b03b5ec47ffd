"""Autograd, tracers and torch.compile see each call, or the call is refused."""

import concurrent.futures
import functools

import numpy as np
import pytest

import kernmill
import kernmill_runtime
from calling import count_slow_calls
from kernmill_runtime import KernmillError, NoGradientError

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.*deprecated")

IN_C = "\nimplementations: {cpu: {backend: c}}"
ACCUMULATE = 'inputs: {x: "float32[n]"}\nupdates: {q: "float32[n]"}\nformula: q = q * 5 + x' + IN_C


@pytest.fixture(scope="module")
def accumulate_bundle(shared_project):
    shared_project.write("configs/accumulate.yaml", ACCUMULATE)
    shared_project.run()
    return shared_project / "generated/bundle"


@pytest.fixture
def lib(calls_bundle, call_path):
    return kernmill_runtime.load(calls_bundle)


@pytest.fixture(params=["direct", "op", "torch.ops"])
def kernels(request, lib, accumulate_bundle):
    """affine and accumulate, each with a plan that the extension could replay."""
    pair = lib.affine, kernmill_runtime.load(accumulate_bundle).accumulate
    pair[0](torch.ones(2, 4), 2.0)
    pair[1](torch.ones(4), torch.ones(4))
    if request.param == "direct":
        return pair
    ops = [each.torch_op() for each in pair]
    return ops if request.param == "op" else [each._opoverload for each in ops]


def parameter(*shape):
    return torch.nn.Parameter(torch.ones(shape))


def test_the_forward_call_works_and_backward_names_the_kernel(kernels):
    affine, w = kernels[0], parameter(2, 4)
    for _ in range(2):
        y = affine(w, 2.0)
        assert y.requires_grad and y.tolist() == [[2] * 4] * 2
        with pytest.raises(NoGradientError, match="affine: this kernel has no gradient"):
            (w + y).sum().backward()
    bias = parameter(4)
    with pytest.raises(NoGradientError, match="affine"):
        torch.autograd.grad((bias + affine(w.detach(), 2.0, bias)).sum(), bias)


def test_gradients_that_go_around_a_kernel_are_right(kernels):
    affine, w = kernels[0], parameter(2, 4)
    with torch.no_grad():
        constant = affine(w, 2.0)
    (w * constant + affine(w.detach(), 2.0) + affine(w, 2.0).detach()).sum().backward()
    assert w.grad.tolist() == [[2] * 4] * 2


@pytest.mark.parametrize("differentiated", ["update", "input", "view"])
def test_an_update_cannot_be_differentiated_through(kernels, differentiated):
    accumulate, w = kernels[1], parameter(4)
    whole = (
        w * 1 if differentiated == "update" else torch.ones(8 if differentiated == "view" else 4)
    )
    accumulate(
        torch.ones(4) if differentiated == "update" else w, whole[-4:] if len(whole) > 4 else whole
    )
    assert whole[-4:].tolist() == [6] * 4
    with pytest.raises(NoGradientError, match="accumulate"):
        (whole.sum() + w.sum()).backward()


def test_a_parameter_can_be_updated_unless_a_gradient_would_be_lost(kernels):
    accumulate, w = kernels[1], parameter(4)
    accumulate(torch.ones(4), w)
    assert w.is_leaf and w.tolist() == [6] * 4
    with pytest.raises(NoGradientError, match=r"accumulate: .* cannot write to a leaf"):
        accumulate(parameter(4), w)
    assert w.tolist() == [6] * 4


def test_passed_outputs_scalars_and_several_outputs_carry_the_error_too(lib):
    w, scale, out = parameter(2, 4), parameter(), torch.empty(2, 4)
    results = [lib.affine(w, out=out), lib.affine(w.detach(), scale), *lib.shift(1, w[0])]
    results += [lib.affine(w.T), lib.doubled(w[0], w[1])]  # through a copy, and over-aligned
    assert results[0] is out
    for result in results:
        with pytest.raises(NoGradientError):
            result.sum().backward()


@pytest.mark.parametrize("kernels", ["direct", "op"], indirect=True)
def test_a_scalar_tensor_is_not_taken_for_a_constant(kernels):
    affine, x, scale = kernels[0], torch.ones(2, 4), parameter()
    assert affine(x, torch.tensor(3.0)).sum() == 24
    with pytest.raises(NoGradientError, match="affine"):
        (scale + affine(x, scale)).sum().backward()
    traced = torch.jit.trace(lambda a: affine(x, scale=a), torch.tensor(3.0))
    assert traced(torch.tensor(4.0)).sum() == 32


def test_a_write_that_autograd_cannot_record_is_refused_before_it_happens(kernels):
    with torch.no_grad():
        unrecorded = torch.ones(8)[:4]
    with torch.inference_mode():
        inferred = torch.ones(4)
    for q in ((parameter(8) * 1).chunk(2)[0], unrecorded, inferred):
        with pytest.raises(NoGradientError, match=r"accumulate: .* cannot write to a"):
            kernels[1](parameter(4), q)
        assert q.tolist() == [1] * 4


def test_a_reused_output_keeps_only_the_last_calls_graph(lib):
    out, first, last = torch.empty(2, 4), parameter(2, 4), parameter(2, 4)
    lib.affine(first, out=out)
    lib.affine(last, out=out)
    assert torch.autograd.grad(out.sum(), first, allow_unused=True) == (None,)
    lib.affine(out, out=out)  # which reads it, and so keeps its history
    lib.affine(out[:], out=out)
    with pytest.raises(NoGradientError, match="affine"):
        torch.autograd.grad((last + out).sum(), last)


def test_forward_mode_and_torch_func_are_refused(kernels):
    (affine, accumulate), x, forward_ad = kernels, torch.ones(2, 4), torch.autograd.forward_ad
    with forward_ad.dual_level(), torch.no_grad():
        assert affine(x, 2.0).sum() == 16
        with pytest.raises(NoGradientError, match=r"affine: .*forward-mode"):
            affine(forward_ad.make_dual(x, x), 2.0)
        with pytest.raises(NoGradientError, match="accumulate"):
            accumulate(x[0], forward_ad.make_dual(torch.ones(4), x[0]))
    with pytest.raises(NoGradientError, match="affine"):
        torch.func.jvp(affine, (x,), (x,))
    for transform in (torch.func.grad, torch.func.jacrev, torch.func.jacfwd):
        with pytest.raises(KernmillError, match="affine"):
            transform(lambda a: (a + affine(a)).sum())(x)


def test_a_transform_may_close_over_a_call_on_parameters(lib):
    w = parameter(2, 4)
    result = torch.vmap(lambda a: a + lib.affine(w, 2.0))(torch.ones(3, 2, 4))
    assert result.sum() == 72
    with pytest.raises(NoGradientError, match="affine"):
        result.sum().backward()


def test_a_gradient_that_the_user_gives_is_used(lib):
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: lib.affine(x, 2.0))
        backward = jvp = staticmethod(lambda ctx, gradient: lib.affine(gradient, 2.0))

    op, forward_ad = lib.affine.torch_op(), torch.autograd.forward_ad
    op.register_autograd(lambda ctx, gradient: (2 * gradient, None))
    for doubled in (Doubled.apply, lambda x: op(x, 2.0)):
        w = parameter(2, 4)
        (w + doubled(w)).sum().backward()
        assert w.grad.tolist() == [[3] * 4] * 2
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.ones(2, 4), torch.ones(2, 4))
        assert forward_ad.unpack_dual(Doubled.apply(dual)).tangent.sum() == 16
        with pytest.raises(NoGradientError):
            op(dual, 2.0)


def test_an_op_meets_torchs_dispatcher_whenever_that_makes_a_difference(lib):
    op, x, seen = lib.affine.torch_op("tests::watched"), torch.ones(2, 4), []

    class Watcher(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(str(function))
            return function(*args, **kwargs or {})

    assert op(x.to("meta")).is_meta and torch.vmap(op)(x[None]).shape == (1, 2, 4)
    with Watcher():
        op(x)
    assert seen[0] == "tests.watched.default"
    assert "tests.watched" in TRACERS["make_fx"](lambda a: op(a), x).code
    with pytest.raises(RuntimeError, match="at most"):
        op(x, 1.0, None, out=x, activation="none")
    op.register_kernel("cpu", lambda x, *args, **kwargs: x - 1)
    assert not op(x).any() and not torch.ops.tests.watched(x).any()


def test_writes_bump_the_version(lib, accumulate_bundle, call_path):
    accumulate, x = kernmill_runtime.load(accumulate_bundle).accumulate, torch.ones(2, 4)
    slow = count_slow_calls(accumulate)
    writes = (
        lambda saved: lib.affine(x, out=saved),
        lambda saved: lib.affine(x.T, out=saved.T),
        lambda saved: accumulate(x[0], saved[1]),
    )
    for write in writes * 3:
        w, saved = parameter(2, 4), torch.ones(2, 4)
        loss = (w * saved).sum()
        write(saved)
        assert (saved._version, x._version) == (1, 0)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    assert len(slow) == (1 if call_path == "extension" else 3)
    with torch.inference_mode():  # its tensors have no version
        uncounted = torch.ones(4)
        for _ in range(3):
            accumulate(x[0], uncounted)
    assert uncounted.tolist() == [156] * 4


def exported(function, example, strict=False):
    module = type("Model", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()
    return torch.export.export(module, (example,), strict=strict).module()


def with_make_fx(**options):
    from torch.fx.experimental.proxy_tensor import make_fx

    return lambda function, example: make_fx(function, **options)(example)


TRACERS = {
    "jit": torch.jit.trace,
    "make_fx": with_make_fx(),
    "symbolic": with_make_fx(tracing_mode="symbolic"),
    "pre_dispatch": with_make_fx(pre_dispatch=True),
    "export": exported,
    "strict export": functools.partial(exported, strict=True),
    "compile": lambda function, example: torch.compile(
        function, backend="aot_eager", fullgraph=True
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("kernels", ["direct", "op"], indirect=True)
def test_tracers_record_calls(kernels, lib, tracer):
    affine, accumulate = kernels

    def model(x):
        y, out = affine(x, 2.0), torch.empty_like(x)
        accumulate(x[0], y[1])
        lib.affine(y, activation="relu", out=out)
        return out + 1

    torch._dynamo.reset()
    example, x = torch.ones(2, 4), torch.arange(-2.0, 6).view(2, 4)
    wanted = torch.stack([2 * x[0], 10 * x[1] + x[0]]).relu() + 1
    model(example)
    traced = TRACERS[tracer](model, example)
    traced(example)
    assert torch.equal(traced(x), wanted)


def test_a_tracer_on_another_thread_is_noticed(lib):
    x = torch.ones(2, 4)
    lib.affine(x)
    with concurrent.futures.ThreadPoolExecutor(1) as threads:
        traced = threads.submit(TRACERS["make_fx"], lambda a: lib.affine(a), x).result()
    assert traced(3 * x).sum() == 24


def test_what_a_tracer_cannot_record_is_refused(lib):
    x = torch.ones(2, 4)
    lib.affine(x)
    for model, cause in [
        (lambda a: lib.affine(a, bias=np.ones(4, "f")), "bias must be a torch tensor"),
        (lambda a: lib.affine(a, out=torch.empty(3, 2, 4)), r"out must be float32\[m, n\]"),
    ]:
        with pytest.raises(KernmillError, match=f"affine: .*{cause}"):
            TRACERS["make_fx"](model, x)


@pytest.mark.slow
def test_a_compiled_forward_pass_works_on_parameters(kernels):
    affine, accumulate = kernels

    def model(w):
        q = w[0] * 1
        accumulate(w[1].detach(), q)
        return w + affine(w, 2.0) + q

    torch._dynamo.reset()
    result = torch.compile(model, backend="aot_eager")(parameter(2, 4))
    assert result.tolist() == [[9] * 4] * 2
    with pytest.raises(NoGradientError):
        result.sum().backward()


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, *shape, offset):
        return cls._make_wrapper_subclass(cls, shape, strides=(4, 1), storage_offset=offset)

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError(function)


def test_tensors_without_memory_are_refused(lib):
    x = torch.ones(2, 4)
    lib.affine(torch.ones(6, 4)[4:]), lib.affine(x, out=torch.ones(6, 4)[4:])
    with torch._subclasses.FakeTensorMode():
        fake = torch.ones(6, 4)[4:]
        assert lib.affine(fake).shape == (2, 4)
    freed, shrunk = torch.ones(6, 4)[4:], torch.ones(6, 4)[4:]
    freed.untyped_storage().resize_(0)
    shrunk.untyped_storage().resize_(80)
    zeros = torch._efficientzerotensor((6, 4))[4:]
    functional = torch._to_functional_tensor(torch.ones(6, 4)[4:])
    for bad in (fake, Wrapper(2, 4, offset=16), freed, shrunk, zeros, functional):
        with pytest.raises(KernmillError, match=r"affine: x (has no memory|needs 96 bytes)"):
            lib.affine(bad)
        with pytest.raises(KernmillError, match=r"affine: out (has no memory|needs 96 bytes)"):
            lib.affine(x, out=bad)


@pytest.mark.slow
@pytest.mark.parametrize("spelling", ["op", "torch.ops"])
def test_torch_compiles_cache_follows_the_signature(tmp_path, monkeypatch, spelling):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("KERNMILL_CACHE", str(tmp_path / "store"))
    x, counters, hits = torch.arange(3.0), torch._dynamo.utils.counters, []
    for dtype in ("float32", "int32", "int32"):
        config = (
            f'inputs: {{x: "float32[n]"}}\noutputs: {{out: "{dtype}[n]"}}\nformula: out = 2 * x'
        )
        op = kernmill.build(config + IN_C, name="twice").twice.torch_op("tests::twice")
        op = op if spelling == "op" else torch.ops.tests.twice
        torch._dynamo.reset()
        counters.clear()
        # Without vectors, Inductor does not spend a minute on probing the C++ compiler.
        with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):
            result = torch.compile(lambda x, op=op: op(x)[1:], fullgraph=True)(x)
        assert (result.dtype, result.tolist()) == (getattr(torch, dtype), [2, 4])
        hits.append(counters["inductor"]["fxgraph_cache_hit"])
    assert hits == [0, 0, 1]
