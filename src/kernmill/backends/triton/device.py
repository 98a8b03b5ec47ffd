"""What torch and Triton's driver say about the GPU to a kernel that is being built.

The answers follow from the target alone, so they are the same on every machine.
"""

import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

from triton.backends.compiler import GPUTarget

from ...model.targets import Target
from ..launch import MAX_THREADS
from .top_level import needs_gpu

_KIB, _MIB, _GIB = 1 << 10, 1 << 20, 1 << 30


class _Model(NamedTuple):
    """A typical GPU of a target, for the facts that differ among its GPUs."""

    name: str
    multiprocessors: int
    memory: int
    l2_cache: int
    threads_per_multiprocessor: int = 2048


_MODELS = {
    "sm_80": _Model("NVIDIA A100-SXM4-80GB", 108, 80 * _GIB, 40 * _MIB),
    "sm_86": _Model("NVIDIA GeForce RTX 3090", 82, 24 * _GIB, 6 * _MIB, 1536),
    "sm_87": _Model("Orin", 16, 64 * _GIB, 4 * _MIB, 1536),
    "sm_89": _Model("NVIDIA GeForce RTX 4090", 128, 24 * _GIB, 72 * _MIB, 1536),
    "sm_90": _Model("NVIDIA H100 80GB HBM3", 132, 80 * _GIB, 50 * _MIB),
    "sm_100": _Model("NVIDIA B200", 148, 180 * _GIB, 126 * _MIB),
    "sm_103": _Model("NVIDIA B300", 148, 270 * _GIB, 126 * _MIB),
    "sm_120": _Model("NVIDIA GeForce RTX 5090", 170, 32 * _GIB, 96 * _MIB, 1536),
    "gfx906": _Model("AMD Instinct MI50", 60, 32 * _GIB, 4 * _MIB, 2560),
    "gfx908": _Model("AMD Instinct MI100", 120, 32 * _GIB, 8 * _MIB, 2560),
    "gfx90a": _Model("AMD Instinct MI210", 104, 64 * _GIB, 8 * _MIB),
    "gfx942": _Model("AMD Instinct MI300X", 304, 192 * _GIB, 4 * _MIB),
    "gfx950": _Model("AMD Instinct MI355X", 256, 288 * _GIB, 4 * _MIB),
    "gfx1100": _Model("AMD Radeon RX 7900 XTX", 48, 24 * _GIB, 6 * _MIB),
    "gfx1200": _Model("AMD Radeon RX 9060 XT", 16, 16 * _GIB, 4 * _MIB),
    "gfx1201": _Model("AMD Radeon RX 9070 XT", 32, 16 * _GIB, 8 * _MIB),
}
_REGISTERS = 65536
_CUDA_VERSION, _HIP_VERSION = "12.8", "7.0.0"


def gpu_target(target: Target) -> GPUTarget:
    if target.kind == "nvidia":
        return GPUTarget("cuda", int(target.name[3:].removesuffix("a")), target.warp_size)
    return GPUTarget("hip", target.name, target.warp_size)


def _model(target: Target) -> _Model:
    return _MODELS[target.name.removesuffix("a") if target.kind == "nvidia" else target.name]


def _capability(target: Target) -> tuple[int, int]:
    """It is (9, 0) for sm_90a, and (9, 4) for gfx942."""
    found = re.fullmatch(r"sm_(\d+)(\d)a?|gfx(\d+)(\d)\w", target.name)
    assert found is not None
    major, minor = map(int, filter(None, found.groups()))
    return major, minor


def _torch_properties(target: Target) -> SimpleNamespace:
    model, (major, minor) = _model(target), _capability(target)
    is_nvidia = target.kind == "nvidia"
    return SimpleNamespace(
        name=model.name,
        major=major,
        minor=minor,
        gcnArchName=model.name if is_nvidia else target.name,
        multi_processor_count=model.multiprocessors,
        total_memory=model.memory,
        L2_cache_size=model.l2_cache,
        warp_size=target.warp_size,
        max_threads_per_block=MAX_THREADS,
        max_threads_per_multi_processor=model.threads_per_multiprocessor,
        regs_per_multiprocessor=_REGISTERS,
        shared_memory_per_block=48 * _KIB if is_nvidia else target.shared_bytes,
        shared_memory_per_block_optin=target.shared_bytes,
        shared_memory_per_multiprocessor=target.shared_bytes + (_KIB if is_nvidia else 0),
        is_integrated=0,
        is_multi_gpu_board=0,
    )


# By the function's path in torch. None of the answers depends on the function's arguments.
TORCH_FUNCTIONS: dict[str, Callable[[Target], Any]] = {
    "cuda.is_available": lambda target: True,
    "cuda.device_count": lambda target: 1,
    "cuda.current_device": lambda target: 0,
    "cuda.set_device": lambda target: None,
    "cuda.get_device_name": lambda target: _model(target).name,
    "cuda.get_device_capability": _capability,
    "cuda.get_device_properties": _torch_properties,
    "cuda.get_arch_list": lambda target: [target.name],
    "cuda.mem_get_info": lambda target: (_model(target).memory, _model(target).memory),
    "cuda.is_bf16_supported": lambda target: True,
    "cuda.is_tf32_supported": lambda target: target.kind == "nvidia" or target.name == "gfx942",
    "backends.cuda.is_built": lambda target: True,
    "accelerator.is_available": lambda target: True,
    "accelerator.device_count": lambda target: 1,
    "accelerator.current_device_index": lambda target: 0,
    "accelerator.current_accelerator": lambda target: __import__("torch").device("cuda"),
    "xpu.is_available": lambda target: False,
    "mps.is_available": lambda target: False,
    "mtia.is_available": lambda target: False,
    "backends.mps.is_available": lambda target: False,
}
WITHOUT_A_GPU = {"cuda.is_available": False, "cuda.device_count": 0}
# By their names in `torch.version`.
TORCH_VERSIONS: dict[str, Callable[[Target], str | None]] = {
    "cuda": lambda target: _CUDA_VERSION if target.kind == "nvidia" else None,
    "hip": lambda target: _HIP_VERSION if target.kind == "amd" else None,
    "xpu": lambda target: None,
}


class Driver:
    """Takes the place of `triton.runtime.driver.active`, and of its `utils`."""

    def __init__(self, ask_for_target: Callable[[], Target]) -> None:
        self._target, self.utils = ask_for_target, self

    def get_current_target(self) -> GPUTarget:
        return gpu_target(self._target())

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return __import__("torch").device("cuda", 0)

    def get_device_interface(self) -> Any:
        return __import__("torch").cuda

    def get_device_properties(self, device: int | None = None) -> dict[str, Any]:
        target = self._target()
        model = _model(target)
        properties: dict[str, Any] = {
            "max_shared_mem": target.shared_bytes,
            "max_num_regs": _REGISTERS,
            "multiprocessor_count": model.multiprocessors,
            "warpSize": target.warp_size,
            # Only estimates of speed read these three, so one set of round numbers serves.
            "sm_clock_rate": 2_000_000,
            "mem_clock_rate": 2_000_000,
            "mem_bus_width": 4096,
        }
        if target.kind == "amd":
            properties["arch"] = target.name
            properties["max_threads_per_sm"] = model.threads_per_multiprocessor
        return properties

    def __getattr__(self, name: str) -> Any:
        """All else that a driver does, such as timing a call, needs a GPU."""
        if name.startswith("_"):
            raise AttributeError(name)
        return needs_gpu
