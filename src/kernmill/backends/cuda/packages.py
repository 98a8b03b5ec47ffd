"""The packages on PyPI that have NVIDIA's headers, and the folders where pip puts those."""

import os
import re
from typing import NamedTuple

from .request import CudaCompiler

# As NVRTC, gcc and clang report it.
_MISSING = re.compile(
    r'open source file "([^"]+)"'
    r"|fatal error: ([^\s:]+): No such file|error: \'(\S+)\' file not found"
)
# The parts of the toolkit, by how their headers' names start. From CUDA 13 on, their packages share
# one folder. Before, each had its own, and a suffix such as -cu12.
_IN_THE_TOOLKIT = {
    r"cublas|nvblas": "cublas",
    r"curand": "curand",
    r"cufft|cudalibxt": "cufft",
    r"cusparse(_v2)?\.h": "cusparse",
    r"cusolver(?!Mp)": "cusolver",
    r"cufile": "cufile",
    r"npp\w*\.h": "npp",
    r"nvjpeg\.h": "nvjpeg",
    r"nvml\.h": "nvml-dev",
    r"nvtx3/": "nvtx",
    r"nvrtc\.h": "cuda-nvrtc",
    r"cupti": "cuda-cupti",
    r"cuda_profiler_api\.h|cudaProfiler\.h": "cuda-profiler-api",
    r"(cub|thrust|cuda|nv)/": "cuda-cccl",
    r"crt/": "cuda-crt",
    r"cooperative_groups|(cuda(_fp\d+|_bf16|_runtime(_api)?|_pipeline)?|mma|cuComplex)\.h": (
        "cuda-runtime"
    ),
}
# The other packages with their folders. {} stands for CUDA's major version.
_BESIDE_THE_TOOLKIT = {
    r"cudnn_frontend": ("nvidia-cudnn-frontend", "include"),
    r"cudnn": ("nvidia-cudnn-cu{}", "nvidia/cudnn/include"),
    r"nccl": ("nvidia-nccl-cu{}", "nvidia/nccl/include"),
    r"nvshmem": ("nvidia-nvshmem-cu{}", "nvidia/nvshmem/include"),
    r"cusparseLt": ("nvidia-cusparselt-cu{}", "nvidia/cusparselt/include"),
    r"cutlass/util/": ("nvidia-cutlass", "cutlass_library/source/tools/util/include"),
    r"(cutlass|cute)/": ("nvidia-cutlass", "cutlass_library/source/include"),
}


class MissingHeader(NamedTuple):
    name: str
    package: str
    installed_in: str | None  # the folder that has it, if the package is installed


def _package(header: str, major: int) -> tuple[str, str] | None:
    """The package's name, and its header folder under site-packages."""
    for start, (name, folder) in _BESIDE_THE_TOOLKIT.items():
        if re.match(start, header):
            return name.format(major), folder
    part = next((part for start, part in _IN_THE_TOOLKIT.items() if re.match(start, header)), None)
    if part and major < 13:
        part = part.replace("-crt", "-nvcc")
        return f"nvidia-{part}-cu{major}", f"nvidia/{part.replace('-', '_')}/include"
    inner = "/cccl" if part == "cuda-cccl" else ""
    return (f"nvidia-{part}", f"nvidia/cu{major}/include{inner}") if part else None


def missing_header(log: str, compiler: CudaCompiler) -> MissingHeader | None:
    """The header that a compile did not find, if it is one of NVIDIA's."""
    header = "".join(found.groups("")) if (found := _MISSING.search(log)) else ""
    if not (package := _package(header, compiler.major_version)):
        return None
    folders = (f"{site}/{package[1]}" for site in compiler.site_folders)
    installed = next((each for each in folders if os.path.isfile(f"{each}/{header}")), None)
    return MissingHeader(header, package[0], installed)
