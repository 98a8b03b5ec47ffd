import numpy as np
import pytest

from kernmill import scaffold
from support import NO_GPU, needs_clang, needs_triton, needs_x86, untuned_matmul


def test_random_shapes_and_every_blocks_edge(project):
    scaffold.add(str(project.root), ["matmul"])
    project.run("targets=host")
    matmul, rng = project.load().matmul, np.random.default_rng(0)
    edges = [(2063, 9, 3), (2064, 600, 5), (2065, 17, 257), (4200, 513, 2), (7, 1025, 513)]
    for m, n, k in [*edges, (3, 4, 0), (0, 4, 3), *rng.integers(1, 80, (200, 3))]:
        a, b = (rng.integers(-9, 9, shape).astype(np.float32) for shape in ((m, k), (k, n)))
        np.testing.assert_array_equal(matmul(a, b), a @ b)


@needs_x86
@pytest.mark.parametrize("compiler", ["cc", pytest.param("clang", marks=needs_clang)])
def test_every_level_builds_without_a_warning(project, compiler):
    levels = "backend: c\n    targets: [x86-64-v2, x86-64-v4]\n"
    untuned_matmul(project).edit("configs/matmul.yaml", "backend: c\n", levels)
    project.run("targets=x86-64-v2,x86-64-v4", env={"CC": compiler, "CFLAGS": "-Wall -Werror"})
    assert {row["evidence"] for row in project.report() if row["target"][-1] == "2"} == {"device"}


@needs_triton
def test_the_triton_kernel_without_a_gpu(project):
    untuned_matmul(project).run("targets=sm_90", env=NO_GPU)
    evidence = {(row["types"]["T"], row["evidence"]) for row in project.report()}
    assert evidence == {("float16", "interpreted"), ("bfloat16", "compiled")}
    for row in project.report():
        assembly = (project / row["files"][-1]).read_text()
        assert "wgmma" in assembly
        assert ("cp.async" in assembly) == row["hinted"]
