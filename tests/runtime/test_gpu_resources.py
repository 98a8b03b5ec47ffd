"""On an H100: launches are ordered with the application's work, and what they use stays alive."""

import concurrent.futures
import gc

import pytest

import kernmill_runtime
from calling import Foreign
from cuda_kernels import WAIT
from kernmill_runtime import NoGradientError
from kernmill_runtime.cuda import driver
from needs import needs_gpu
from support import CHECKOUT
from temp_project import DOUBLE_TRITON

pytestmark = needs_gpu

SLOW = """\
{{ signature }} {
    asm volatile("griddepcontrol.launch_dependents;");
    for (long long start = clock64(); clock64() - start < 200000;) {}
    if (int64_t i = blockIdx.x * 256 + threadIdx.x; i < n)
        out[i] = 2 * x[i];
}
"""
EARLY = """\
{{ signature }} {
    __shared__ float tile[256];
    int64_t i = min(int64_t(blockIdx.x * 256 + threadIdx.x), n - 1);
    tile[threadIdx.x] = 0;
    __syncthreads();
    WAIT
    tile[threadIdx.x] = 2 * x[i];
    __syncthreads();
    out[i] = tile[threadIdx.x];
}
""".replace("WAIT", WAIT)
HEAVY = """\
__device__ float table[1 << 20];

{{ signature }} {
    if (int64_t i = blockIdx.x * 256 + threadIdx.x; i < n)
        out[i] = 2 * x[i] + ((volatile float *)table)[i % (1 << 20)];
}
"""


@pytest.fixture(scope="module")
def bundle(shared_project):
    project = shared_project
    for folder, wanted in (("gpu", ("total", "affine")), ("cuda", ("relay",))):
        source = CHECKOUT / "tests/projects" / folder
        for path in (source / "kernels").glob("*.*"):
            project.write(f"kernels/{path.name.replace('references', folder)}", path.read_text())
        for name in wanted:
            text = (source / f"configs/{name}.yaml").read_text()
            project.write(f"configs/{name}.yaml", text.replace("references.py", f"{folder}.py"))
    project.edit("configs/relay.yaml", "[2, 16]", "[16, 2]")
    keys = "targets: sm_90\ngrid: cdiv(n, 256)\nblock: 256"
    for name, text in (("slow", SLOW), ("early", EARLY), ("heavy", HEAVY)):
        project.kernel(name, text, "main.cu.j2", keys=keys)
    waits = DOUBLE_TRITON.replace("    tl.store", "    tl.extra.cuda.gdc_wait()\n    tl.store")
    project.triton_kernel(waits, name="waits", tunables="{BLOCK: 256, launch_pdl: true}")
    together = "{BLOCK: 4096, launch_cooperative_grid: true}"
    project.triton_kernel(name="together", tunables=together)
    project.triton_kernel(DOUBLE_TRITON.replace(" n,", " n: tl.int64,"), name="wide")
    project.run("require=device")
    return project / "generated/bundle"


@pytest.fixture
def lib(bundle, call_path):
    return kernmill_runtime.load(bundle)


@pytest.fixture
def green(torch):
    contexts = pytest.importorskip("torch.cuda.green_contexts")
    torch.zeros(1, device="cuda")
    return contexts.GreenContext.create(num_sms=8, device_id=0)


def hold_up(torch):
    """Keeps the current stream busy, so that a launch on another would overtake what follows."""
    torch.cuda._sleep(50_000_000)


@pytest.mark.parametrize("name", ["early", "waits"])
def test_a_kernel_that_starts_early_reads_what_the_one_before_it_wrote(lib, torch, name):
    x, middle = torch.ones(4096, device="cuda"), torch.zeros(4096, device="cuda")
    assert lib[name]._check((x,), {}).choice.plan.launches[0].launch.starts_early
    for _ in range(10):
        middle.zero_()
        torch.cuda._sleep(2_000_000)
        lib.slow(x, out=middle)
        assert (lib[name](middle) == 4).all()


def test_a_cooperative_launch_must_fit_the_gpu(lib, torch):
    x = torch.ones(1 << 26, device="cuda")
    for _ in range(2):
        assert (lib.together(x[: 1 << 18]) == 2).all()
    with pytest.raises(ValueError, match="cooperative launch needs room for all 16,384 blocks"):
        lib.together(x)


def test_32_bit_program_ids_get_no_huge_tensor(lib, torch):
    with pytest.raises(ValueError, match=r"2 \*\* 31"):
        lib.wide(torch.empty(2**31 + 2**20, device="cuda"))


@pytest.mark.parametrize("way", ["context", "stream"])
def test_a_green_context_is_ordered_and_gets_a_cluster_that_fits(lib, torch, green, way):
    x = torch.zeros(64, 64, device="cuda")
    assert "blocks16" in lib.relay.explain(x.view(-1)).variant
    lib.affine(x, 2.0), lib.relay(x.view(-1))
    torch.cuda.synchronize()
    if way == "context":
        green.set_context()
    try:
        with torch.cuda.stream(green.Stream() if way == "stream" else None):
            assert "blocks2" in lib.relay.explain(x.view(-1)).variant
            for value in (1, 2, 3):
                hold_up(torch)
                x.fill_(value)
                assert (lib.relay(lib.affine(x, 2.0).view(-1)) == 4 * value).all()
    finally:
        if way == "context":
            green.pop_context()
    assert "blocks16" in lib.relay.explain(x.view(-1)).variant


def test_a_strided_dlpack_output_is_complete_when_the_call_returns(lib, torch):
    x, memory = torch.randn(64, 1024, device="cuda"), torch.zeros(64, 2048, device="cuda")
    pinned = torch.empty(64 << 20, dtype=torch.uint8, pin_memory=True)
    batch, own, loader = pinned.cuda(), torch.cuda.Stream(), torch.cuda.Stream()
    for scale in range(1, 9):
        torch.cuda.synchronize()
        with torch.cuda.stream(loader):  # an upload that ours queues behind, and a neighbour
            batch.copy_(pinned, non_blocking=True)
            memory[:, 1::2] = scale
        with torch.cuda.stream(own):
            lib.affine(Foreign(x), scale, out=Foreign(memory[:, ::2]))
            got = memory[:, ::2].clone()
        torch.cuda.synchronize()
        assert torch.equal(got, scale * x) and (memory[:, 1::2] == scale).all()


def test_a_cupy_graph_keeps_its_workspaces_and_copies_until_it_is_destroyed(lib):
    cupy = pytest.importorskip("cupy")
    x, pool = cupy.ones(10000, "int32"), cupy.get_default_memory_pool()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.cuda.Device().synchronize()
        outs = [lib.total(x), lib.total(x[::2])]

        def capture():
            stream.begin_capture()
            lib.total(x, out=outs[0]), lib.total(x[::2], out=outs[1])
            return stream.end_capture()

        graph = capture()
        others = [cupy.full(size, 7, "int32") for size in (16, 5000) * 8]
        graph.launch(stream)
        assert [*map(int, outs)] == [10000, 5000]
        assert all((each == 7).all() for each in others)
        before = pool.used_bytes()
        for _ in range(40):
            graph = capture()
            graph.launch(stream)
            stream.synchronize()
        assert pool.used_bytes() - before < 10 * x.nbytes // 2


def test_reloading_a_bundle_leaks_nothing(bundle, torch, call_path, monkeypatch):
    x, functions, unloaded = torch.ones(256, device="cuda"), driver().functions, []

    def reload():
        kernmill_runtime.load(bundle).heavy(x)
        gc.collect()

    reload(), reload()
    unload = functions["cuLibraryUnload"]
    monkeypatch.setitem(functions, "cuLibraryUnload", lambda each: unloaded.append(unload(each)))
    for _ in range(10):
        reload()
    assert unloaded == [0] * 10


def test_unloading_leaves_another_threads_capture_alone(bundle, torch):
    x, out, graph = *torch.ones(2, 256, device="cuda"), torch.cuda.CUDAGraph()
    lib, idle, stream = (
        kernmill_runtime.load(bundle),
        kernmill_runtime.load(bundle),
        torch.cuda.Stream(),
    )
    lib.heavy(x), idle.slow(x)

    def call_with_a_new_shape():
        with torch.cuda.stream(stream):
            lib.heavy(x[:100], out=out[:100])

    with torch.cuda.graph(graph), concurrent.futures.ThreadPoolExecutor(1) as threads:
        captured = x + 1
        del idle
        gc.collect()
        threads.submit(call_with_a_new_shape).result()
        captured += 1
    graph.replay()
    torch.cuda.synchronize()
    assert (captured == 3).all() and out.sum() == 356


def test_a_dropped_library_still_serves_queued_launches_and_graphs(bundle, torch, call_path):
    x, graph = torch.ones(256, device="cuda"), torch.cuda.CUDAGraph()
    lib, idle = kernmill_runtime.load(bundle), kernmill_runtime.load(bundle)
    lib.heavy(x), idle.slow(x)
    with torch.cuda.graph(graph):
        captured = lib.heavy(x)
        del idle  # its binary is let go of during the capture
        gc.collect()
    hold_up(torch)
    queued = lib.early(x)
    del lib
    gc.collect()
    kernmill_runtime.load(bundle).slow(x)
    x.fill_(3)
    graph.replay()
    assert (queued == 2).all() and (captured == 6).all()


def test_autograd_and_tracers_see_calls_on_the_gpu(lib, torch):
    w, out = torch.ones(2, 4, device="cuda", requires_grad=True), torch.empty(2, 4, device="cuda")
    for _ in range(3):
        lib.affine(w.detach(), out=out)
    assert out._version == 3
    for affine in (lib.affine, lib.affine.torch_op()):
        with pytest.raises(NoGradientError, match="affine"):
            (w + affine(w)).sum().backward()
    assert torch.equal(torch.jit.trace(lambda x: lib.affine(x, 2.0), out)(3 * out), 6 * out)
