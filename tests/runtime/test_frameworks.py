"""Other frameworks' arrays on the CPU."""

import warnings
import weakref

import ml_dtypes
import numpy as np
import pytest

import kernmill_runtime
from calling import Foreign, count_slow_calls
from kernmill_runtime import KernmillError

X = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def lib(calls_bundle, call_path):
    return kernmill_runtime.load(calls_bundle)


class Ancient(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Convertible(Foreign):
    @classmethod
    def from_dlpack(cls, array):
        return cls(np.from_dlpack(array))


@pytest.mark.parametrize("kind", [Foreign, Ancient, Convertible])
def test_any_dlpack_producer(lib, kind):
    for x in (X, X.T, X[::-1, ::2], X[1:], X[:0]):
        result = lib.affine(kind(x), 2)
        assert type(result) is (Convertible if kind is Convertible else np.ndarray)
        np.testing.assert_array_equal(np.from_dlpack(result), 2 * x)
        assert lib.affine.explain(kind(x)).copied == (() if x.flags.c_contiguous else ("x",))
    out = np.zeros((3, 8), np.float32)
    lib.affine(kind(X), out=kind(out[:, ::-2]))
    np.testing.assert_array_equal(out[:, ::-2], X)
    assert not out[:, ::2].any()
    assert np.from_dlpack(lib.total(kind(np.arange(40, dtype=np.int32)))) == 780


def test_a_dlpack_producers_faults_are_named(lib):
    frozen = X.copy()
    frozen.flags.writeable = False
    with pytest.raises(KernmillError, match=r"out (is read-only|cannot be read)"):
        lib.affine(X, out=Foreign(frozen))
    with pytest.raises(TypeError, match="x cannot be read through DLPack"):
        lib.affine(Foreign(X.astype(">f4")))
    with pytest.raises(TypeError, match=r"x is DLPack's type .* must be float32"):
        lib.affine(Foreign(X.astype(np.complex64)))


def test_an_array_api_library_gets_its_own_arrays_back(lib):
    xp = pytest.importorskip("array_api_strict")
    x = xp.asarray(X[0])
    result = lib.doubled(x, x)  # which the library does not align as the kernel needs
    assert type(result) is type(x)
    assert xp.all(result == 3 * x)


def test_numpy_subclasses_and_byte_orders(lib):
    class Tagged(np.ndarray):
        pass

    for _ in range(2):
        np.testing.assert_array_equal(lib.affine(X.view(Tagged), 2), 2 * X)
        lib.shift(1, np.zeros(2, ml_dtypes.bfloat16))
        with pytest.raises(TypeError, match="x is >f4"):
            lib.affine(X.astype(">f4").view(Tagged), 2)
        with pytest.raises(TypeError, match=r"x is .*must be"):
            lib.shift(1, np.zeros(2, np.dtype(ml_dtypes.bfloat16).newbyteorder()))


def test_a_proxy_is_not_read_as_the_array_that_it_stands_for(lib):
    for x in (X, X[:1] + 1, X + 2, X.T) * 2:
        out = np.zeros_like(x)
        np.testing.assert_array_equal(lib.affine(weakref.proxy(x), 2), 2 * x)
        lib.affine(x, out=weakref.proxy(out))
        np.testing.assert_array_equal(out, x)


def test_broadcast_inputs_raise_no_warning(lib):
    with warnings.catch_warnings(action="error"):
        result = lib.affine(np.broadcast_arrays(X[0], X)[0])
    np.testing.assert_array_equal(result, [X[0]] * 3)


def test_torch(lib, torch, call_path):
    x, slow = torch.tensor(X), count_slow_calls(lib.affine)
    for _ in range(3):
        assert torch.equal(lib.affine(x, 2), 2 * x)
    assert len(slow) == (1 if call_path == "extension" else 3)
    views = x.T.contiguous().T, x[:1].expand(3, 4), torch._neg_view(x), torch.nn.Parameter(x)
    for view in views * 2:
        assert torch.equal(lib.affine(view, 2), 2 * view)
    for _ in range(2):
        assert torch.equal(lib.doubled(x[0], x[1]), 2 * x[0] + x[1])
        assert lib.total(torch.arange(40, dtype=torch.int32)) == 780
        assert lib.shift(0.125, torch.ones(2, dtype=torch.bfloat16))[0].tolist() == [1.125] * 2
    out = torch.zeros(4, 3).T
    assert torch.equal(lib.affine(x, out=out), x)


def test_torchs_oddities_are_refused_after_a_plan_is_cached(lib, torch):
    x = torch.tensor(X)
    lib.affine(x)
    lib.affine(x, out=x.clone())
    for bad in (x.double(), x.to("meta"), x.to_sparse(), x[0], x.to(torch.complex64)):
        with pytest.raises(KernmillError, match="affine: x "):
            lib.affine(bad)
    with pytest.raises(ValueError, match="out is read-only"):
        lib.affine(x, out=torch.zeros(4).expand(3, 4))
    with pytest.raises(KernmillError, match="scale has no value to read"):
        lib.affine(x, torch.ones((), device="meta"))
    with pytest.raises(KernmillError, match="x has no memory"):
        torch.vmap(lib.affine)(x[None])


@pytest.mark.slow
def test_torch_compile_traces_through_an_op(calls_bundle, torch):
    lib = kernmill_runtime.load(calls_bundle)
    affine, total, await_flag = (lib[n].torch_op() for n in ("affine", "total", "await_flag"))
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    @torch.compile(fullgraph=True, dynamic=True, backend=backend)
    def model(x, bias, flags):
        await_flag(0, flags)
        y = affine(affine(x), 2.0, bias, activation="relu")
        return y + 1, total(y.flatten().int())

    for m, n in ((3, 4), (5, 7)):
        x, bias, flags = torch.randn(m, n), torch.randn(n), torch.zeros(2, dtype=torch.int32)
        result, summed = model(x, bias, flags)
        wanted = (2 * x + bias).relu()
        torch.testing.assert_close(result, wanted + 1)
        assert (summed, flags.tolist()) == (wanted.int().sum(), [1, 0])
    assert len(graphs) == 1
    torch.library.opcheck(affine, (x,), {"activation": "relu"})
    torch.library.opcheck(lib.shift.torch_op("tests::shift"), (3, torch.ones(5, dtype=torch.int8)))


def test_the_ops_of_two_bundles_keep_their_own_kernels(calls_bundle, torch):
    kernels = [kernmill_runtime.load(calls_bundle, counters=True).total for _ in range(2)]
    first, second = (kernel.torch_op() for kernel in kernels)
    assert [op(torch.ones(3, dtype=torch.int32)) for op in (first, first, second)] == [3, 3, 3]
    assert [kernel.counters().calls for kernel in kernels] == [2, 1]
    assert kernels[0].torch_op() is first
