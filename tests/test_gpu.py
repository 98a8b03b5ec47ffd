"""These need an H100. To try a bundle of the same kernels from elsewhere, name it in GPU_BUNDLE."""

import os
import shutil
import threading

import numpy as np
import pytest

import kernmill_runtime
from kernmill import scaffold
from support import CHECKOUT, DOUBLE_TRITON, NO_GPU, has_gpu

pytestmark = pytest.mark.skipif(not has_gpu(), reason="needs a GPU of the sm_90 family")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def built(shared_project):
    shared_project.copy_in(CHECKOUT / "tests/projects/gpu")
    scaffold.add(str(shared_project.root), ["matmul"])
    shared_project.run("require=device")
    return shared_project


@pytest.fixture(scope="module")
def lib(request):
    if path := os.environ.get("GPU_BUNDLE"):
        return kernmill_runtime.load(path)
    return request.getfixturevalue("built").load()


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
    is_aligned = n % 8 == 0 and k % 8 == 0
    assert lib.matmul.explain(a, b).variant.endswith("unhinted") != is_aligned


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
