"""These need an H100. To try a bundle of the same kernels from elsewhere, name it in GPU_BUNDLE."""

import ctypes
import json
import os
import shutil
import threading

import numpy as np
import pytest

import kernmill_runtime
from calling import Foreign, count_slow_calls
from kernmill.commands import scaffold
from kernmill_runtime.cuda import driver
from kernmill_runtime.expressions import parse
from needs import needs_gpu
from support import CHECKOUT, NO_GPU
from temp_project import DOUBLE_TRITON

pytestmark = needs_gpu


@pytest.fixture(scope="module")
def built(shared_project):
    shared_project.copy_in(CHECKOUT / "tests/projects/gpu")
    scaffold.add(str(shared_project.root), ["matmul"])
    shared_project.run("require=device")
    return shared_project


@pytest.fixture(scope="module")
def bundle(request):
    return os.environ.get("GPU_BUNDLE") or request.getfixturevalue("built") / "generated/bundle"


@pytest.fixture
def lib(bundle, call_path):
    return kernmill_runtime.load(bundle)


def relative_error(got, wanted):
    return float((got.double() - wanted).norm() / wanted.norm())


def test_every_variant_is_verified_on_the_device(built):
    assert {(row["status"], row["evidence"]) for row in built.report()} == {("ok", "device")}


def test_evidence_follows_the_gpu(project):
    project.triton_kernel()
    project.run(env=NO_GPU)
    assert {row["evidence"] for row in project.report()} == {"interpreted"}
    assert project.work() == (0, 2)
    assert {row["evidence"] for row in project.report()} == {"device"}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("2 * tl", "3 * tl", "elements of out are wrong"),
        (", mask=lanes < n)\n", ")\n", "past the end of out"),
        ("out + lanes,", "out + lanes + (n.to(tl.int64) << 36),", "CUDA_ERROR_"),
    ],
)
def test_a_wrong_kernel_fails_alone(project, old, new, cause):
    project.triton_kernel(name="broken", text=DOUBLE_TRITON.replace(old, new))
    project.triton_kernel(name="sound")
    assert cause in project.fail("-n", "1")
    assert {row["status"] for row in project.report("broken")} == {"failed"}
    assert {(r["status"], r["evidence"]) for r in project.report("sound")} == {("ok", "device")}


def test_a_sum_whose_order_varies_must_be_declared(project):
    text = DOUBLE_TRITON.rpartition("    tl.store")[0]
    text += "    tl.atomic_add(out + lanes % 2, tl.load(x + lanes, lanes < n, 0), lanes < n)\n"
    project.triton_kernel(text=text, top="requires: n >= 2\nshapes: {n: 1000000}")
    project.edit(
        "configs/double.yaml", "outputs:\n  out: float32[n]", "updates:\n  out: float32[2]"
    )
    reference = "def reference(x, out):\n    return out + [x[::2].sum(), x[1::2].sum()]\n"
    project.write("kernels/double/reference.py", reference)
    assert "atomic: true" in project.fail()
    project.edit("configs/double.yaml", "    grid:", "    atomic: true\n    grid:")
    project.run("require=device")


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
def test_replay_under_the_sanitizer(project):
    replay = ["replay", "double/main-BLOCK256-sm_90-unhinted", "case=1", "under=sanitizer"]
    project.triton_kernel()
    assert "0 errors" in project.run(*replay)
    project.triton_kernel(text=DOUBLE_TRITON.replace("x + lanes, mask=lanes < n", "x + lanes"))
    assert "Invalid __global__ read" in project.fail(*replay)


def test_full_cases_reach_past_two_gibibytes(project):
    project.triton_kernel()
    project.run("cases=full")
    assert [row.get("note") for row in project.report()] == [None, None]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    "sizes", [(1, 1, 1), (127, 255, 63), (333, 1001, 517), (1025, 512, 264), (2048, 2048, 2048)]
)
def test_matmul(lib, torch, dtype, sizes):
    m, n, k = sizes
    dtype = getattr(torch, dtype)
    a, b = (torch.randn(shape, device="cuda", dtype=dtype) for shape in ((m, k), (k, n)))
    product = lib.matmul(a, b)
    assert (product.dtype, product.device) == (dtype, a.device)
    assert relative_error(product, a.double() @ b.double()) < torch.finfo(dtype).eps / 2
    variant = lib.matmul.explain(a, b).variant
    takes_any_rows = variant.startswith(("padded", "vector")) or variant.endswith("unhinted")
    assert takes_any_rows == bool(n % 8 or k % 8)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("shape", [(1, 1), (7, 333), (129, 1000), (33, 2047), (64, 2048)])
def test_softmax(lib, torch, dtype, shape):
    x = torch.randn(shape, device="cuda", dtype=getattr(torch, dtype))
    assert relative_error(lib.softmax(x), x.double().softmax(1)) < 4 * torch.finfo(x.dtype).eps


def test_a_misaligned_view_gets_the_fallback(lib, torch):
    x = torch.randn(8 * 64 + 1, device="cuda")[1:].view(8, 64)
    assert lib.softmax.explain(x).variant.endswith("unhinted")
    assert relative_error(lib.softmax(x), x.double().softmax(1)) < 1e-6


def test_transposed_tensors(lib, torch):
    a, b, out = (torch.randn(96, 96, device="cuda", dtype=torch.float16).T for _ in range(3))
    assert lib.matmul(a, b, out=out) is out
    assert relative_error(out, a.double() @ b.double()) < 1e-3


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_scalars_arrive_exactly(lib, torch, dtype):
    x = torch.zeros(1001, device="cuda", dtype=getattr(torch, dtype))
    lib.shift(0.125, x=x)
    lib.shift(0.125, True, x)
    assert (x == 0.375).all()


def test_scratch_memory(lib, torch):
    x = torch.randn(301, 260, device="cuda")
    assert torch.equal(lib.copy(x), x)


def test_cupy(lib):
    cupy = pytest.importorskip("cupy")
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype("float16") for shape in ((65, 131), (131, 77)))
    with cupy.cuda.Stream(non_blocking=True):
        product = lib.matmul(cupy.asarray(a), cupy.asarray(b))
        weights = lib.softmax(cupy.asarray(a, "float32").T).get()
        assert isinstance(product, cupy.ndarray)
        np.testing.assert_allclose(product.get(), a.astype(float) @ b, rtol=1e-3, atol=1e-3)
    powers = np.exp(a.T.astype(float))
    np.testing.assert_allclose(weights, powers / powers.sum(1)[:, None], rtol=1e-5)


def test_the_launch_goes_to_the_current_stream_of_a_new_thread(lib, torch):
    results = []

    def work():
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.zeros(1 << 20, device="cuda")
            lib.shift(0.0, x=x)
            torch.cuda._sleep(200_000_000)  # a launch on another stream would overtake the fill
            x.fill_(1)
            lib.shift(2.0, x=x)
            results.append(x.min().item())

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert results == [3]


def test_the_arrays_device_picks_the_backend(lib, torch):
    a = torch.randn(33, 33)
    assert lib.matmul.explain(a, a).variant.startswith("packed")
    assert relative_error(lib.matmul(a, a), a.double() @ a.double()) < 1e-6
    with pytest.raises(ValueError, match="b is on cpu, but a is on cuda:0"):
        lib.matmul(a.half().cuda(), a.half())


@pytest.mark.parametrize(
    "dtype", ["float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64"]
)
def test_an_eighth_arrives_in_each_float_type(lib, torch, dtype):
    out = torch.zeros(200, device="cuda").to(getattr(torch, dtype))
    for value in (0.125, -3, 0.125):
        assert lib.fill(value, out=out).double().tolist() == [value] * 200


def test_options_optional_tensors_and_working_in_place(lib, torch, call_path):
    x, bias = torch.randn(5, 36, device="cuda"), torch.randn(36, device="cuda")
    slow = count_slow_calls(lib.affine)
    for _ in range(3):
        assert torch.equal(lib.affine(x, 2), 2 * x)
        assert torch.equal(lib.affine(x, bias=bias, activation="relu"), (x + bias).relu())
        y = x.clone()
        assert torch.equal(lib.affine(y, 4, out=y), 4 * x)
    assert len(slow) == (3 if call_path == "extension" else 9)


def test_a_tensor_that_must_be_aligned_is_copied(lib, torch):
    x = torch.randn(8 * 64 + 1, device="cuda")[1:].view(8, 64)
    assert lib.copy.explain(x).copied == ("x",)
    assert torch.equal(lib.copy(x), x)


def test_workspaces_are_safe_across_streams(lib, torch):
    streams = [torch.cuda.Stream() for _ in range(4)]
    inputs = [torch.full((1 << 24,), n + 1, device="cuda", dtype=torch.int32) for n in range(4)]
    torch.cuda.synchronize()
    totals = []
    for _ in range(50):
        for stream, x in zip(streams, inputs, strict=True):
            with torch.cuda.stream(stream):
                totals.append(lib.total(x))
    torch.cuda.synchronize()
    assert [total.item() >> 24 for total in totals] == [1, 2, 3, 4] * 50


@pytest.mark.parametrize("is_warm", [False, True])
def test_graph_capture(lib, torch, is_warm):
    counts = torch.ones(5000, device="cuda", dtype=torch.int32)
    a = torch.eye(256, device="cuda", dtype=torch.float16)
    x = torch.zeros(64, 64, device="cuda")

    def work():
        return lib.total(counts), lib.matmul(a, a.T), lib.copy(x)

    if is_warm:
        work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total, product, copy = work()
    for step in (2, 3):
        counts.fill_(step)
        a.fill_diagonal_(step)
        x.fill_(step)
        graph.replay()
        assert (total.item(), product[7, 7].item(), copy[63, 63].item()) == (
            5000 * step,
            step * step,
            step,
        )


def test_more_than_48_kb_of_shared_memory(bundle, lib, torch):
    a = torch.ones(4096, 4096, device="cuda", dtype=torch.bfloat16)
    with open(os.path.join(bundle, "manifest.json")) as file:
        variants = {each["id"]: each for each in json.load(file)["kernels"]["matmul"]["variants"]}
    variant = variants[lib.matmul.explain(a, a).variant]
    scope = {"splits": False, **variant["constants"]}
    assert parse(variant["launches"][0]["shared"])(scope) > 48 << 10
    assert (lib.matmul(a, a) == 4096).all()


def test_a_thread_that_has_no_context(lib, torch):
    x = torch.zeros(99, device="cuda")
    for _ in range(3):
        thread = threading.Thread(target=lib.shift, args=(1.0, False, x))
        thread.start()
        thread.join()
    assert (x == 3).all()


def test_two_contexts_in_turn(lib, torch):
    """Only the driver touches the memory, since CuPy's own calls would switch contexts."""
    cupy = pytest.importorskip("cupy")
    cuda, create = driver(), ctypes.CDLL("libcuda.so.1").cuCtxCreate_v2
    primary, host = torch.zeros(64, device="cuda"), np.ones((2, 256, 256), "float16")
    arrays = {}
    for _ in range(2):
        assert create(ctypes.byref(ctypes.c_void_p()), 0, 0) == 0
        address = cuda.get("cuMemAlloc_v2", host.nbytes)
        cuda.call("cuMemcpyHtoD_v2", address, host.ctypes.data, host.nbytes)
        memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, host.nbytes, None, 0), 0)
        context = cuda.get("cuCtxPopCurrent_v2")
        arrays[context] = cupy.ndarray(host.shape, host.dtype, memory)
    views = {context: (both[0].reshape(-1), both[0], both[1]) for context, both in arrays.items()}
    for value in (2, 3, 4):
        for context, (flat, a, out) in views.items():
            cuda.call("cuCtxPushCurrent_v2", context)
            try:
                lib.shift(1, x=flat)
                lib.matmul(a, a, out=out)
                lib.shift(1.0, x=primary)
                assert cuda.get("cuCtxGetCurrent") == context
                cuda.call("cuMemcpyDtoH_v2", host.ctypes.data, flat.data.ptr, host.nbytes)
            finally:
                cuda.get("cuCtxPopCurrent_v2")
            assert host[:, 9, 9].tolist() == [value, 256 * value * value]
        lib.shift(1.0, x=primary)
    assert (primary == 9).all()


def test_cupy_is_replayed_and_mixes_with_torch(lib, torch, call_path):
    cupy = pytest.importorskip("cupy")
    x, slow = cupy.arange(5000, dtype="int32"), count_slow_calls(lib.total)
    assert [int(lib.total(x)) for _ in range(3)] == [12497500] * 3
    assert len(slow) == (1 if call_path == "extension" else 3)
    assert int(lib.total(x[::-2])) == 6250000
    with torch.cuda.stream(torch.cuda.Stream()):
        bias = torch.zeros(4, device="cuda")
        torch.cuda._sleep(100_000_000)
        bias.fill_(1)
        assert lib.affine(cupy.ones((2, 4), "f"), bias=bias).tolist() == [[2] * 4] * 2


def test_jax(lib, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy")
    a = jnp.ones((300, 264), jnp.bfloat16)
    for scale in (1, 2):
        product = lib.matmul(a * scale, a.T)
        assert (product.dtype, product.devices()) == (a.dtype, a.devices())
        assert (product == 264 * scale).all()
    x = jnp.arange(64 * 64, dtype=jnp.float32).reshape(64, 64)
    assert (lib.copy(x) == x).all()


def test_any_dlpack_producer(lib, torch):
    x, memory = torch.randn(8, 12, device="cuda"), torch.zeros(12, 16, device="cuda")
    lib.affine(Foreign(x.T), 2, out=Foreign(memory[:, ::2]))
    assert torch.equal(memory[:, ::2], 2 * x.T)
    assert not memory[:, 1::2].any()
    total = torch.zeros((), device="cuda", dtype=torch.int64)
    lib.total(Foreign(torch.ones(3000, device="cuda", dtype=torch.int32)), out=Foreign(total))
    assert total == 3000
    with pytest.raises(TypeError, match="pass the outputs"):
        lib.affine(Foreign(x))


def test_torch_compile(bundle, torch):
    matmul = kernmill_runtime.load(bundle).matmul.torch_op("gpu_tests::matmul")
    model = torch.compile(lambda a, b: matmul(a, b).float() + 1, fullgraph=True, dynamic=True)
    for size in (64, 200):
        a = torch.ones(size, size, device="cuda", dtype=torch.float16)
        assert (model(a, a) == size + 1).all()


def test_counters_and_the_log(bundle, torch, monkeypatch, capsys):
    lib = kernmill_runtime.load(bundle, counters=True)
    a = torch.ones(2048, 2048, device="cuda", dtype=torch.float16)
    for _ in range(3):
        lib.matmul(a, a)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        lib.matmul(a, a)
    calls, flops, moved, seconds = lib.matmul.counters()
    assert (calls, flops, moved) == (4, 8 * 2048**3, 4 * 3 * 2 * 2048**2)
    assert seconds > 3 * 2 * 2048**3 / 2e15  # faster than any H100
    monkeypatch.setenv("KERNMILL_DEBUG", "2")
    kernmill_runtime.load(bundle).matmul(a, a)
    log = capsys.readouterr().err
    assert "grid=(" in log
    assert " took " in log


def test_a_released_bundle(torch, call_path):
    lib = kernmill_runtime.load(CHECKOUT / "tests/released/bundle-3-merged")
    x = torch.randn(301, 260, device="cuda")
    assert all(torch.equal(lib.copy(x), x) for _ in range(2))


def test_a_workspace_in_cupys_graph(lib):
    cupy = pytest.importorskip("cupy")
    x, pool = cupy.zeros(5000, "int32"), cupy.cuda.MemoryPool()
    with cupy.cuda.Stream() as stream, cupy.cuda.using_allocator(pool.malloc):
        out = lib.total(x)
        stream.begin_capture()
        lib.total(x, out=out)
        graph = stream.end_capture()
    for value in (1, 2):
        x.fill(value)
        graph.launch()
        assert int(out) == 5000 * value


def test_dynamic_options_and_transposed_inputs(lib, torch, call_path):
    slow = count_slow_calls(lib.product)
    for batch in ((), (3,)) * 2:
        a, b = (torch.randint(-4, 5, (*batch, 48, 48), device="cuda").float() for _ in range(2))
        bias = torch.arange(48.0, device="cuda")
        for first in (a, a.mT):
            assert torch.equal(lib.product(first, b.mT), first @ b.mT)
            got = lib.product(first, b.mT, bias, activation="relu")
            assert torch.equal(got, (first @ b.mT + bias).relu())
    assert len(slow) == (4 if call_path == "extension" else 16)
    assert lib.product.explain(a.mT, b.mT).copied == ()
    assert torch.equal(lib.product(a, b), a @ b)
    assert lib.product.explain(a, b).copied == ("b",)
    assert torch.equal(torch.from_dlpack(lib.product(a, Foreign(b))), a @ b)


def test_transposed_cupy_arrays(lib, call_path):
    cupy = pytest.importorskip("cupy")
    slow = count_slow_calls(lib.product)
    for batch in ((), (3,)) * 2:
        host = np.random.default_rng(0).integers(-4, 5, (*batch, 48, 48)).astype(np.float32)
        a, swapped = cupy.asarray(host), host.swapaxes(-1, -2)
        for first, twin in ((a, host), (a.swapaxes(-1, -2), swapped)):
            assert np.array_equal(lib.product(first, a.swapaxes(-1, -2)).get(), twin @ swapped)
    assert len(slow) == (2 if call_path == "extension" else 8)
    assert np.array_equal(lib.product(a, a).get(), host @ host)


def test_tune_and_bench_with_transposed_inputs(project):
    project.copy_in(CHECKOUT / "tests/projects/gpu")
    assert "a_transposed:1,activation:relu" in project.run("tune:product")
    pytest.importorskip("torch")
    project.run("bench:product")
    assert len(json.loads((project / "generated/bench.json").read_text())["results"]) == 2
