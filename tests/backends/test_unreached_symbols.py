"""A symbol that no source defines fails the link only if the entry can reach it."""

import sys

import pytest

from cuda_kernels import kernel, ptx
from needs import needs_clang, needs_cxx, needs_nvcc, needs_nvrtc, needs_zig
from support import NO_GPU

pytestmark = pytest.mark.slow

PROGRAM = """\
#include <stdint.h>
float load_weights(int), log_result(float);
extern int verbosity;
float (*hooks[])(float) = {log_result};
float twice(float x) { return 2 * x; }
int main(void) {
    for (int i = 0; i < verbosity; i++)
        hooks[0](twice(load_weights(i)));
    return 0;
}
void run(const float *x, float *out, int64_t n) {
    for (int64_t i = 0; i < n; i++)
        out[i] = twice(x[i]);
}
"""
COMPILERS = [
    pytest.param("cc", "c++", marks=needs_cxx),
    pytest.param("clang", "clang++", marks=needs_clang),
    pytest.param(
        *(f"{sys.executable} -m ziglang {each}" for each in ("cc", "c++")), marks=needs_zig
    ),
]


@pytest.mark.parametrize(("cc", "cxx"), COMPILERS, ids=["cc", "clang", "zig"])
def test_c_links_without_what_the_entry_never_reaches(project, cc, cxx):
    project.env |= {"CC": cc, "CXX": cxx}
    project.kernel("one", PROGRAM, "main.c", keys="entry: run")
    project.kernel("many", PROGRAM, "main.c", keys="entry: run")
    # zig would first spend minutes on building its C++ library.
    other = "other.c" if "zig" in cc else "other.cpp"
    project.write(
        f"kernels/many/{other}", "int absent(int);\nint unused(void) { return absent(1); }"
    )
    project.edit("configs/many.yaml", "many/main.c", f"[many/main.c, many/{other}]")
    project.run()
    assert [(row["status"], row["evidence"]) for row in project.report()] == [("ok", "device")] * 2
    assert not any(
        "main.c:13" in line for row in project.report() for line in row.get("unreached", ())
    )
    for name in ("one", "many"):
        project.edit(f"kernels/{name}/main.c", "2 * x", "log_result(x)")
    project.fail()
    for row in project.report():
        assert "log_result" in row["reason"]
        assert "load_weights" not in row["reason"]


@needs_zig
def test_a_library_for_macos_does_too(project):
    project.kernel("one", PROGRAM, "main.c", keys="entry: run\ntargets: aarch64-macos")
    assert "evidence: 1 compiled" in project.run()


CUDA_PROGRAM = """\
extern __device__ float elsewhere(float);
__noinline__ __device__ float helper(float x) { return elsewhere(x); }
__noinline__ __device__ float doubled(float x) { printf("%f", x); return 2 * x; }
__device__ float (*hook)(float) = helper;
__global__ void other(float *x) { *x = hook(helper(*x)); }
__global__ void twice(const float *x, float *out, long n) { out[n] = doubled(x[n]); }
"""


@needs_nvcc
@needs_nvrtc
def test_cuda_builds_without_the_kernels_that_need_it(project):
    project.env |= NO_GPU
    kernel(project, f"#include <stdio.h>\n{CUDA_PROGRAM}", "main.cu", entry="twice").run()
    assert "doubled" in ptx(project)
    assert "elsewhere" not in ptx(project)
    assert "nvcc can build this one" in project.fail("cuda_compiler=nvrtc")
    project.edit("kernels/double/main.cu", "= doubled(", "= helper(")
    assert "Unresolved extern function '_Z9elsewheref'" in project.fail()
