"""Lists of tensors on a GPU: on the current stream, in a CUDA graph, and in `tune`."""

import pytest

from needs import needs_gpu
from support import CHECKOUT
from temp_project import Project

pytestmark = [needs_gpu, pytest.mark.slow]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    project = Project(folder / "project", folder / "cache")
    project.copy_in(CHECKOUT / "tests/projects/lists")
    project.run("targets=sm_90")
    return project


def test_the_gpu_verifies_and_tunes_them(built):
    assert {row["evidence"] for row in built.report() if row["target"] == "sm_90"} == {"device"}
    built.run("tune", "targets=sm_90")
    assert list((built / "configs/tuned/grouped").iterdir())


def test_a_grouped_product_allocates_its_outputs(built):
    torch = pytest.importorskip("torch")
    sizes = [(70, 33, 48), (1, 128, 5), (200, 64, 64)]
    a = [torch.randn(m, k, device="cuda").half() for m, _, k in sizes]
    b = [torch.randn(k, n, device="cuda").half() for _, n, k in sizes]
    for got, left, right in zip(built.load().grouped(a, b), a, b, strict=True):
        torch.testing.assert_close(got, (left.double() @ right.double()).half())


def test_a_step_follows_its_stream_and_replays_in_a_graph(built):
    torch = pytest.importorskip("torch")
    step, lengths = built.load().step, (5, 0, 100_000, 129)
    weights, others = ([torch.zeros(n, device="cuda") for n in lengths] for _ in range(2))
    gradients = [torch.zeros(n, device="cuda") for n in lengths]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        for number, gradient in enumerate(gradients):
            gradient += number + 1
        step(gradients, 1, weights)
        step(gradients[::-1], 2, others[::-1])  # its tables may reuse the same memory
    stream.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step(gradients, 1, weights)
        step(gradients[:1], 4, others[:1])
    for _ in range(3):
        step(gradients[2:], 0, others[2:])
        graph.replay()
    for number, (weight, other) in enumerate(zip(weights, others, strict=True)):
        assert (weight == -4 * (number + 1)).all()
        assert (other == -2 * (number + 1) - (0 if number else 12)).all()


def test_cupy_arrays_in_a_graph(built):
    cupy = pytest.importorskip("cupy")
    step = built.load().step
    weights, gradients = ([cupy.ones(n, "float32") for n in (3, 700)] for _ in range(2))
    step(gradients, 1, weights)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        step(gradients, 1, weights)
        graph = stream.end_capture()
        graph.launch(stream)
        graph.launch(stream)
    stream.synchronize()
    assert all(bool((each == -2).all()) for each in weights)
