"""Marks that skip a test where the machine lacks a tool or a device."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

import pytest

import kernmill_runtime


def has_gpu():
    from kernmill_runtime.cuda import gpu

    try:
        return "sm_90" in gpu(0).provides
    except kernmill_runtime.DeviceError:
        return False


needs_gpu = pytest.mark.skipif(not has_gpu(), reason="needs a GPU of the sm_90 family")
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
needs_clang = pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
needs_zig = pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs ziglang")
needs_cxx = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
needs_nvrtc = pytest.mark.skipif(
    not [path for top in sys.path for path in Path(top).glob("nvidia/*/lib/libnvrtc.so.*")],
    reason="needs NVRTC: pip install '.[cuda]'",
)
needs_x86 = pytest.mark.skipif(os.uname().machine != "x86_64", reason="needs an x86-64 CPU")

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
