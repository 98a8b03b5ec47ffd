"""The CPU: which instructions it has, and how a shared library's entry is called."""

import ctypes
import functools
import os
import sys
from typing import Any

from .device import Binary, Frames, Launch, Launcher
from .errors import BundleError, DeviceError

# Features go by the compilers' names. Each level also has all of those before it.
X86_LEVELS = {
    "x86-64": (),
    "x86-64-v2": ("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"),
    "x86-64-v3": ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"),
    "x86-64-v4": ("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
}
X86_EXTENSIONS = (
    "adx", "aes", "amx-bf16", "amx-int8", "amx-tile", "avx512bf16", "avx512bitalg", "avx512fp16",
    "avx512ifma", "avx512vbmi", "avx512vbmi2", "avx512vnni", "avx512vpopcntdq", "avxvnni", "fma4",
    "gfni", "pclmul", "sha", "sse4a", "vaes", "vpclmulqdq",
)  # fmt: skip
X86_FEATURES = (*(name for level in X86_LEVELS.values() for name in level), *X86_EXTENSIONS)

# Where Linux's name differs by more than punctuation.
_LINUX_NAMES = {"sse3": "pni", "bmi": "bmi1", "lzcnt": "abm", "sha": "shani", "pclmul": "pclmulqdq"}


def _linux_flags() -> set[str]:
    try:
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as lines:
            flags = next((line for line in lines if line.startswith("flags")), "")
    except OSError:
        return set()
    return set(flags.replace("_", "").split())


def _x86_provides() -> set[str]:
    flags = _linux_flags()
    provides = {
        name
        for name in X86_FEATURES
        if _LINUX_NAMES.get(name, name.replace(".", "").replace("-", "")) in flags
    }
    for level, features in X86_LEVELS.items():
        if not provides.issuperset(features):
            break
        provides.add(level)
    return provides


class Cpu:
    name = "cpu"

    def __init__(self) -> None:
        machine = os.uname().machine
        if machine in ("x86_64", "amd64"):
            provides = _x86_provides()
        else:
            provides = {"aarch64" if machine == "arm64" else machine}
        self.provides = frozenset({sys.platform, *provides})

    def launcher(self, binary: Binary, launch: Launch) -> Launcher:
        entry = getattr(binary.load(self, _open_library), launch.symbol)
        frames = Frames(launch.types)

        def run(values: list[Any], stream: int) -> None:
            frame = frames.take(values)
            status = entry(frame[0])
            frames.give_back(frame)
            if status:
                raise DeviceError(f"the kernel ended with status {status}")

        return run


def _open_library(path: str, content: bytes) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(path, mode=os.RTLD_LOCAL | os.RTLD_NOW)
    except OSError as error:
        if not os.path.exists(path):
            raise FileNotFoundError(path) from None
        raise BundleError(f"cannot load a kernel: {error}") from None


@functools.cache
def cpu() -> Cpu:
    return Cpu()
