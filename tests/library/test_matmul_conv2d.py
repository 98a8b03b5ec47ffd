"""The library's matmul and conv2d on the CPU."""

import numpy as np
import pytest

import kernmill_runtime
from kernmill_runtime.cpu import cpu
from library_kernels import add_untuned, untuned_matmul
from needs import needs_clang, needs_triton, needs_x86
from support import CHECKOUT, NO_GPU, STRICT, run_python


@pytest.fixture
def project(library_project):
    return library_project


def check_random_calls(project, threads, *dtypes, layouts="dense,views"):
    script = "import runpy; runpy.run_module('random_products', run_name='__main__')"
    env = {"OMP_NUM_THREADS": threads, "OMP_WAIT_POLICY": "passive", "OPENBLAS_NUM_THREADS": "1"}
    env["PYTHONPATH"] = str(CHECKOUT / "tests/helpers")
    run_python(script, project / "generated/bundle", layouts, *dtypes, env=env)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "layouts"),
    [
        ("float32", "dense,views"),
        ("float64", "dense,views"),
        ("int8", "views"),
        ("int8", "dense"),
    ],
)
def test_random_products_on_one_thread_and_on_five(project, dtype, layouts):
    add_untuned(project, "matmul", [dtype])
    project.run("targets=host", env=STRICT)
    for threads in "15":
        check_random_calls(project, threads, dtype, layouts=layouts)


@pytest.mark.slow
def test_layouts_that_the_kernel_cannot_read_are_copied(project):
    add_untuned(project, "matmul", ["int8"])
    project.run("targets=host", env=STRICT)
    matmul = kernmill_runtime.load(project / "generated/bundle", counters=True).matmul
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 3, 3, 3, 3, 6, 6), np.int8)
    for part in (np.s_[:2, :2, :2, :2], np.s_[..., ::2, ::2]):
        assert np.array_equal(matmul(a[part], b[part]), a[part].astype(int) @ b[part])
        assert matmul.counters(reset=True).copied > 0


@pytest.mark.slow
def test_an_int8_sum_that_could_overflow_is_refused(project):
    add_untuned(project, "matmul", ["int8"])
    project.run("targets=host", env=STRICT)
    matmul, a = project.load().matmul, np.full((2, 131072), -128, np.int8)
    assert (matmul(a[:, 1:], a[:, 1:].T) == 131071 * 128**2).all()
    with pytest.raises(ValueError, match="k < 131072"):
        matmul(a, a.T)


@pytest.mark.slow
def test_random_convolutions_on_one_thread_and_on_five(project):
    add_untuned(project, "conv2d", ["float32"])
    project.run("targets=host", env=STRICT)
    for threads in "15":
        check_random_calls(project, threads)
    conv2d, x = project.load().conv2d, np.ones((1, 4, 4, 2), "float32")
    for scalars, message in [
        ({"stride": 0}, "requires `stride > 0"),
        ({"dilation": 2}, "requires `ho > 0"),
        ({"groups": 2}, r"with c = `cg \* groups` \(cg=2, groups=2\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            conv2d(x, x, **scalars)


@pytest.mark.slow
@needs_x86
@pytest.mark.parametrize(
    ("compiler", "level"), [("cc", "x86-64"), pytest.param("clang", "x86-64-v3", marks=needs_clang)]
)
def test_narrower_vectors(project, compiler, level):
    if level not in cpu().provides:
        pytest.skip(f"needs a CPU that runs {level}")
    add_untuned(project, "matmul", ["float32", "int8"])
    project.run(f"targets={level}", env=STRICT | {"CC": compiler})
    check_random_calls(project, "2", "float32", "int8")


@pytest.mark.slow
@needs_x86
def test_bytes_as_other_architectures_multiply_them(project):
    add_untuned(project, "matmul", ["int8"])
    project.run("targets=x86-64", env={"CFLAGS": "-U__SSE2__ -O1"})
    check_random_calls(project, "1", "int8")


@pytest.mark.slow
@needs_triton
def test_the_triton_kernel_without_a_gpu(project):
    untuned_matmul(project).run("targets=sm_90", env=NO_GPU)
    evidence = {(row["types"]["T"], row["evidence"]) for row in project.report()}
    assert evidence == {("float16", "interpreted"), ("bfloat16", "interpreted")}
    for row in project.report():
        assembly = (project / row["files"][-1]).read_text()
        assert "wgmma" in assembly
        assert ("cp.async" in assembly) == row["hinted"]
