"""Knows the current GPU and stream, and answers Triton's questions about GPUs without C."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ..cuda import gpu
from ..driver import DriverError, driver
from ..errors import ArgumentValueError

# From cuda.h, under the names that Triton gives them.
_PROPERTIES = {
    "max_shared_mem": 97,
    "max_num_regs": 12,
    "multiprocessor_count": 16,
    "warpSize": 10,
    "sm_clock_rate": 13,
    "mem_clock_rate": 36,
    "mem_bus_width": 37,
}
_DEVICE_POINTER = 3


class Platform(NamedTuple):
    current_device: Callable[[], int | None]  # None if there is no NVIDIA GPU to launch on
    current_stream: Callable[[int], int] = lambda device: 0


NO_GPU = Platform(lambda: None)


def _device_of_context() -> int:
    cuda = driver()
    return int(cuda.get("cuCtxGetDevice")) if cuda.get("cuCtxGetCurrent") else 0


def current_platform() -> Platform:
    """Where Triton would launch: where torch says, unless the program set another driver."""
    active = sys.modules["triton.runtime.driver"].driver._active
    if active is not None and type(active).__module__ != "triton.backends.nvidia.driver":
        is_nvidia = active.get_current_target().backend == "cuda"
        return (
            Platform(active.get_current_device, active.get_current_stream) if is_nvidia else NO_GPU
        )
    torch = sys.modules.get("torch")
    if torch and torch.version.hip:
        return NO_GPU
    if torch and torch.version.cuda:
        torch.cuda.init()
        return Platform(torch._C._cuda_getDevice, torch._C._cuda_getCurrentRawStream)
    return Platform(_device_of_context)


def check_reachable(name: str, value: Any, device: int) -> None:
    """Raises if an argument holds memory that the GPU cannot access, as a CPU tensor does."""
    if isinstance(value, tuple):
        for item in value:
            check_reachable(name, item, device)
    elif hasattr(value, "block_shape"):
        check_reachable(name, value.base, device)
    elif hasattr(value, "data_ptr"):
        reached = 0
        if address := value.data_ptr():
            with gpu(device).current() as cuda, contextlib.suppress(DriverError):
                reached = cuda.get("cuPointerGetAttribute", _DEVICE_POINTER, address)
        if reached != address or getattr(value, "is_meta", False):
            place = getattr(value, "device", "another device")
            raise ArgumentValueError(f"{name} is on {place}, which cuda:{device} cannot access")


def _device_properties(device: int) -> dict[str, int]:
    cuda = driver()
    handle = cuda.get("cuDeviceGet", device)
    return {name: cuda.get("cuDeviceGetAttribute", at, handle) for name, at in _PROPERTIES.items()}


def postpone_compiling_utilities() -> None:
    """Triton's driver compiles a C module as it starts. It now does so when the JIT needs that."""
    utilities = getattr(sys.modules.get("triton.backends.nvidia.driver"), "CudaUtils", None)
    if utilities is None or "__getattr__" in vars(utilities):
        return
    compile_module = utilities.__init__

    def start(self: Any) -> None:
        vars(self).setdefault("get_device_properties", _device_properties)

    def compile_and_get(self: Any, name: str) -> Any:
        if not name.startswith("_") and "load_binary" not in vars(self):
            compile_module(self)
        return object.__getattribute__(self, name)

    utilities.__init__, utilities.__getattr__ = start, compile_and_get
