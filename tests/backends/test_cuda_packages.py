"""NVIDIA's headers that come in packages of their own."""

import pytest

from cuda_kernels import DOUBLE, kernel, ptx
from kernmill.backends.cuda.packages import missing_header
from kernmill.backends.cuda.request import CudaCompiler
from needs import needs_nvcc, needs_nvrtc
from support import NO_GPU


@pytest.mark.parametrize(
    ("header", "major", "package"),
    [
        ("cublas_v2.h", 13, "nvidia-cublas"),
        ("cublasLt.h", 12, "nvidia-cublas-cu12"),
        ("cudnn.h", 13, "nvidia-cudnn-cu13"),
        ("cudnn_frontend.h", 13, "nvidia-cudnn-frontend"),
        ("curand_kernel.h", 13, "nvidia-curand"),
        ("cusparseLt.h", 13, "nvidia-cusparselt-cu13"),
        ("cub/cub.cuh", 13, "nvidia-cuda-cccl"),
        ("thrust/reduce.h", 12, "nvidia-cuda-cccl-cu12"),
        ("cute/tensor.hpp", 13, "nvidia-cutlass"),
        ("cuda_utils.h", 13, None),
    ],
)
def test_each_compilers_message_leads_to_the_package(header, major, package):
    compiler = CudaCompiler("", "", [], [], [], major, [])
    for log in (
        f'a.cu(1): catastrophic error: cannot open source file "{header}"',
        f"a.cu:1:10: fatal error: {header}: No such file or directory",
        f"a.cu:1:10: fatal error: '{header}' file not found",
    ):
        assert missing_header(log, compiler) == (package and (header, package, None))


@pytest.mark.slow
@pytest.mark.parametrize(
    "compiler", [pytest.param("nvrtc", marks=needs_nvrtc), pytest.param("nvcc", marks=needs_nvcc)]
)
def test_installing_the_package_is_enough(project, tmp_path, compiler):
    (site := tmp_path / "site").mkdir()
    project.env |= NO_GPU | {"PYTHONPATH": str(site)}
    # No real package has this header, so the machine's own packages make no difference.
    text = "#include <cudnn_factor.h>\n" + DOUBLE.replace("2 *", "FACTOR *")
    assert "pip install nvidia-cudnn-cu1" in kernel(project, text, compiler=compiler).fail()
    (folder := site / "nvidia/cudnn/include").mkdir(parents=True)
    for factor, bits in (("5.0f", "0f40A00000"), ("7.0f", "0f40E00000")):
        (folder / "cudnn_factor.h").write_text(f"#define FACTOR {factor}\n")
        project.run()
        assert bits in ptx(project)
