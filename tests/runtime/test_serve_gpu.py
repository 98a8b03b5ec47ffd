"""Serves tests/projects/served on an H100, with no compiler on the PATH and no Triton cache."""

import shutil
import sys
import textwrap

import pytest

from needs import needs_gpu, needs_triton
from support import CHECKOUT, run_python
from temp_project import Project

pytestmark = [needs_gpu, needs_triton, pytest.mark.slow]

START = """
import sys, threading
import kernmill_runtime
served = kernmill_runtime.serve(sys.argv[1], on_miss=sys.argv[2])
sys.path.insert(0, sys.argv[3])
import pytest, torch, triton
import ops, program
from program import blocks

x = program.numbers(512, "cuda")
out = torch.zeros_like(x)
"""


@pytest.fixture(scope="module", params=["written", "captured"])
def built(request, tmp_path_factory):
    pytest.importorskip("torch")
    project = Project(tmp_path_factory.mktemp("served"), tmp_path_factory.mktemp("cache"))
    project.copy_in(CHECKOUT / "tests/projects/served")
    if request.param == "captured":
        shutil.rmtree(project / "configs")
        project.run("capture", "--", sys.executable, "program.py", "cuda", program="kernmill")
        project.run("tune")
    project.run()
    return project


@pytest.fixture
def script(built, tmp_path):
    def run(text, on_miss="error"):
        bare = {"PATH": str(tmp_path), "CC": "/no/compiler"} if on_miss == "error" else {}
        environment = bare | {"TRITON_CACHE_DIR": str(tmp_path / "cache")}
        arguments = built / "generated/bundle", on_miss, built.root
        run_python(START + textwrap.dedent(text), *arguments, env=environment)
        assert on_miss == "jit" or not list(tmp_path.glob("cache/*"))

    return run


def test_a_program_runs_from_any_thread_on_any_stream_and_in_graphs(script):
    script("""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):  # the first launch, and so the loading, is inside it
            ops.scale[blocks](x, out, 512)
        assert not out.any()
        program.main("cuda")

        driver = triton.runtime.driver.active
        assert driver.get_current_target().arch == 90
        properties = driver.utils.get_device_properties(0)

        for start, n in (1, 511), (3, 1), (0, 500), (0, 0):
            result = torch.zeros_like(x)
            ops.add[blocks](x[start:], None, result[start:], n)
            assert torch.equal(result[start : start + n], 2 * x[start : start + n] + 1)
            assert result.count_nonzero() == n

        results = [torch.zeros_like(x) for _ in range(4)]
        def work(number):
            for _ in range(500):
                ops.add[blocks](x, None, results[number], 512, float(number))
        threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
        hits = served.hits
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        assert served.hits == hits + 2000
        assert all(torch.equal(each, (2 * x + 1) * n) for n, each in enumerate(results))

        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            late = torch.zeros_like(x)
            torch.cuda._sleep(200_000_000)
            ops.add[blocks](late.copy_(x), None, result, 512)
            assert torch.equal(result, 2 * x + 1)

        with pytest.raises(ValueError, match="x is on cpu"):
            ops.add[blocks](x.cpu(), None, result, 512)
        ops.add[blocks](pinned := x.cpu().pin_memory(), None, result.zero_(), 512)
        assert torch.equal(result, 2 * x + 1)

        kernel = ops.add.warmup(torch.float32, None, torch.float32, 512, grid=(1,))
        assert 0 < kernel.n_regs < 256 and kernel.n_spills == 0
        kernel[8, 1, 1](x, None, result.zero_(), 512, 1.0, ops.twice, 64)
        assert torch.equal(result, 2 * x + 1)

        own = torch.cuda.get_device_properties(0)
        assert properties["multiprocessor_count"] == own.multi_processor_count
        assert properties["max_shared_mem"] == own.shared_memory_per_block_optin
        served.stop()
        graph.replay()
        assert torch.equal(out, 2 * x + 1) and not served.misses
    """)


def test_misses_and_torch_compile_go_to_triton(script):
    text = """
        utilities = triton.runtime.driver.active.utils
        properties = utilities.get_device_properties(0)
        ops.scale[blocks](x.half(), half := out.half(), 512)
        assert torch.equal(half.float(), 2 * x + 1)
        assert (served.hits, [miss.function for miss in served.misses]) == (0, ["scale"])
        assert properties.items() <= utilities.get_device_properties(0).items()

        torch.testing.assert_close(torch.compile(lambda x: x.sin() + 1)(x), x.sin() + 1)
        assert (served.hits, len(served.misses)) == (0, 1)

        double = triton.heuristics({"BLOCKS": lambda named: 2})(ops.scale.fn.fn)

        def step(x):
            out = torch.empty_like(x)
            double[(4,)](x.sin(), out, 512, BLOCK=128)
            return out.cos()

        torch.testing.assert_close(torch.compile(step)(x), step(x))
        assert (served.hits, len(served.misses)) == (1, 1)
    """
    script(text, on_miss="jit")
