"""Structs, enums, `__constant__` memory and cooperative launches on an H100."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

from c_library_build import library_of
from needs import needs_gpu, needs_nvcc
from support import CHECKOUT, run_python

pytestmark = needs_gpu
PROJECT = CHECKOUT / "tests/projects/host_code"
SLOW = 300_000  # cycles that `filter` waits before it reads its constants


@pytest.fixture(scope="module")
def built(shared_project):
    shared_project.copy_in(PROJECT)
    shared_project.run()
    return shared_project


@pytest.fixture
def lib(built, call_path):
    return built.load(require="device")


def test_a_struct_and_enums(lib, torch):
    x, bias = torch.arange(-20.0, 15, device="cuda").view(5, 7), torch.ones(7, device="cuda")
    for scale in (1.0, 3.0, 3.0):
        assert torch.equal(lib.affine(x, scale), (x * scale + 3.5) * 4 + 0.25)
        got = lib.affine(x, scale, bias, activation="Relu", negate=True)
        assert torch.equal(got, (x * scale + 4.5).relu() * -4 + 0.25)


def test_a_grid_synchronizes(lib, torch):
    for n in (1, 1000, 10**6, 10**6):
        x = torch.randint(200, (n,), device="cuda", dtype=torch.int32)
        assert torch.equal(lib.center(x), x - x.max())


def operands(torch, number):
    """The arguments of `filter`, and the value of each element of its result."""
    taps = number % 7 + 1
    x, weights = torch.ones(500, device="cuda"), torch.full((taps,), float(number), device="cuda")
    return (x, weights, float(number), SLOW), number * number * taps + 3 + taps


def test_calls_on_several_streams_and_threads_keep_their_own_constants(lib, torch):
    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            arguments, wanted = operands(torch, number)
            results = [lib.filter(*arguments) for _ in range(30)]
            return all((each == wanted).all().item() for each in results)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(1, 9)))


def test_graphs_keep_their_own_constants_beside_other_calls(built, torch):
    lib, graphs = built.load(), []
    for number in (2, 3):  # the first call of all is captured
        (first, wanted), (second, other) = operands(torch, number), operands(torch, number + 10)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            results = [(lib.filter(*first), wanted), (lib.filter(*second), other)]
        graphs.append((graph, results, first, second))
    gc.collect()

    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            arguments, own = operands(torch, 20)
            for _ in range(30):
                if number < len(graphs):
                    graph, results, *_ = graphs[number]
                    graph.replay()
                else:
                    results = [(lib.filter(*arguments), own)]
                assert all((out == wanted).all().item() for out, wanted in results)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    graph, results, (_, weights, *_), _ = graphs[0]
    weights.zero_()  # a replay reads the tensor again
    graph.replay()
    assert (results[0][0] == 3 + len(weights)).all()


def test_they_are_tuned(built):
    built.run("tune")
    assert list(built.root.glob("configs/tuned/filter/*.jsonl"))


@needs_nvcc
def test_nvcc_and_a_c_library(project, tmp_path):
    project.copy_in(PROJECT)
    project.run("cuda_compiler=nvcc", "require=device")
    (project / "configs/filter.yaml").unlink()
    project.run("cuda_compiler=nvcc")
    bundle = project / "generated/bundle"
    compare = "import c_library, sys; print(c_library.compare(*sys.argv[1:], 'cuda', 10))"
    env = {"PYTHONPATH": str(CHECKOUT / "tests/helpers")}
    served = run_python(compare, bundle, library_of(bundle, tmp_path), env=env).stdout
    assert "main-negate_true-sm_90" in served
    assert "main-sm_90" in served
