"""CUDA kernels, clusters and descriptors on an H100. To try a bundle of the same kernels from
elsewhere, name it in CUDA_BUNDLE."""

import os

import pytest

import kernmill_runtime
from calling import count_slow_calls
from needs import needs_gpu
from support import CHECKOUT

pytestmark = needs_gpu


@pytest.fixture(scope="module")
def built(shared_project):
    shared_project.copy_in(CHECKOUT / "tests/projects/cuda")
    shared_project.run()
    return shared_project


@pytest.fixture
def lib(request, call_path):
    bundle = os.environ.get("CUDA_BUNDLE") or request.getfixturevalue("built") / "generated/bundle"
    return kernmill_runtime.load(bundle, require="device")


def test_every_variant_for_this_gpu_is_verified_on_it(built):
    rows = [row for row in built.report() if row["target"] != "sm_80"]
    assert {(row["status"], row["evidence"]) for row in rows} == {("ok", "device")}


def test_a_swizzle_that_the_kernel_does_not_expect_fails(project):
    project.copy_in(CHECKOUT / "tests/projects/cuda")
    project.edit("configs/transpose.yaml", "swizzle: SWIZZLE", "swizzle: 0")
    assert "elements of out are wrong" in project.fail("verify:transpose/*SWIZZLE128*")


def test_an_input_that_is_cached_by_its_address_fails(project):
    text = """\
        __device__ const float *seen;
        __device__ long long seen_n;
        __device__ float cache[1024];

        {{ signature }} {
            bool is_cached = x == seen && n == seen_n;
            for (long long i = 0; i < n; i++) {
                if (i < 1024 && !is_cached)
                    cache[i] = x[i];
                out[i] = 2 * (i < 1024 ? cache[i] : x[i]);
            }
            seen = x, seen_n = n;
        }
    """
    project.kernel(text=text, source="cached.cu.j2", keys="targets: sm_90\ngrid: 1\nblock: 1\n")
    assert "elements of out are wrong" in project.fail()


def test_a_templated_reduction(lib, torch):
    for dtype, length in [(torch.float32, 1), (torch.float32, 5000), (torch.float64, 10**7)] * 2:
        x = torch.randint(9, (length,), device="cuda").to(dtype)
        assert lib.total(x).item() == x.sum().item()


def test_the_kernel_of_a_whole_program(lib, torch):
    x, y = torch.arange(1001.0, device="cuda"), torch.ones(1001, device="cuda")
    for _ in range(2):
        lib.saxpy(0.5, x, y)
    assert torch.equal(y, x + 1)


def test_100_kilobytes_of_shared_memory(lib, torch):
    for dtype, length in [(torch.float32, 25600), (torch.bfloat16, 51200)] * 2:
        x = torch.randn(5, length, device="cuda").to(dtype)
        assert torch.equal(lib.reverse(x), x.flip(1))


@pytest.mark.parametrize("shape", [(1, 16), (37, 48), (2050, 4112)])
def test_descriptors_follow_each_calls_addresses(lib, torch, call_path, shape):
    slow = count_slow_calls(lib.copy)
    inputs = [torch.randn(shape, device="cuda") for _ in range(3)]
    outputs = [lib.copy(x) for x in inputs]
    assert all(map(torch.equal, inputs, outputs))
    assert len(slow) == (1 if call_path == "extension" else 3)
    assert all(torch.equal(lib.transpose(x), x.T) for x in inputs)


def test_what_a_descriptor_cannot_take_is_copied_or_refused(lib, torch):
    shifted = torch.randn(8 * 32 + 1, device="cuda")[1:].view(8, 32)
    assert torch.equal(lib.copy(shifted), shifted)
    with pytest.raises(ValueError, match="n % 4 == 0"):
        lib.copy(torch.ones(8, 33, device="cuda"))


def test_descriptors_have_a_views_real_strides(lib, torch):
    """Building has verified the CUDA and the Triton variants on such views."""
    whole = torch.randn(3, 40, 200, device="cuda")
    for x in [whole[..., 8:72], whole[1, ::3], whole[0, :1].expand(50, 200)] * 2:
        out = torch.full((*x.shape[:-1], 256), 7.0, device="cuda")
        inside = out[..., : x.shape[-1]]
        assert lib.copy_view.explain(x, out=inside).copied == ()
        lib.copy_view(x, out=inside)
        assert torch.equal(inside, x) and (out[..., x.shape[-1] :] == 7).all()
    assert torch.equal(lib.copy_view(whole[..., ::2]), whole[..., ::2])


def test_windows_are_gathered(lib, torch):
    for size, stride, padding in [(3, 1, 1), (2, 3, 0), (5, 2, 4)] * 2:
        x = torch.randn(2, 9, 11, 8, device="cuda")
        padded = torch.nn.functional.pad(x, (0, 0, *[padding] * 4))
        wanted = padded.unfold(1, size, stride).unfold(2, size, stride).permute(4, 5, 0, 1, 2, 3)
        assert torch.equal(lib.patches(x, size, stride, padding), wanted)


def test_launches_that_start_early_see_all_that_came_before(lib, torch):
    """Each call zeroes a workspace, and reads what the call before it wrote."""
    x, graph = torch.randint(-9, 9, (1 << 18,), device="cuda"), torch.cuda.CUDAGraph()

    def thrice(centred):
        return centred(centred(centred(x)))

    for _ in range(20):
        assert torch.equal(thrice(lib.centred), thrice(lambda x: len(x) * x - x.sum()))
    with torch.cuda.graph(graph):
        out = thrice(lib.centred)
    x.random_(9)
    graph.replay()
    assert torch.equal(out, thrice(lambda x: len(x) * x - x.sum()))


def test_clusters_and_descriptors_in_a_graph(lib, torch):
    x, graph = torch.zeros(64, 64, device="cuda"), torch.cuda.CUDAGraph()
    lib.relay(lib.copy(x).view(-1))
    with torch.cuda.graph(graph):
        out = lib.relay(lib.copy(x).view(-1))
    x.normal_()
    graph.replay()
    assert torch.equal(out, 2 * x.view(-1))


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float64", "float8_e4m3fn", "float8_e5m2"])
def test_scalars_arrive_exactly(lib, torch, name):
    like = torch.empty(200, device="cuda", dtype=getattr(torch, name))
    for value in (0.125, -3.0):
        assert lib.fill(value, like).double().tolist() == [value] * 200


def test_triton_takes_descriptors(lib, torch):
    for m, n, k in [(1, 8, 8), (300, 264, 136)] * 2:
        a, b = (torch.randint(-3, 4, size, device="cuda").half() for size in ((m, k), (k, n)))
        assert torch.equal(lib.matmul(a, b), (a.float() @ b.float()).half())


def test_triton_descriptors_without_tma(project, torch):
    """An older target's PTX runs here, and there a descriptor is a pointer and some numbers."""
    project.copy_in(CHECKOUT / "tests/projects/cuda")
    for config in project.root.glob("configs/*.yaml"):
        if config.stem != "matmul":
            config.unlink()
    project.run("targets=sm_80")
    a = torch.randint(-3, 4, (200, 200), device="cuda").half()
    assert torch.equal(project.load().matmul(a, a), (a.float() @ a.float()).half())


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
