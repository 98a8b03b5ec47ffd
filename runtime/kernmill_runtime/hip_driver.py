"""AMD's HIP library, under the names of the CUDA functions that it mirrors."""

import contextlib
import ctypes
import functools
import os
import re
from ctypes import c_char_p, c_int, c_void_p
from typing import Any

from .driver import PROTOTYPES, Driver, DriverError
from .errors import DeviceError

# Each HIP function takes the same parameters as the CUDA one, so the same code can call either.
MIRRORED = {
    "cuInit": "hipInit",
    "cuDriverGetVersion": "hipRuntimeGetVersion",
    "cuDeviceGetCount": "hipGetDeviceCount",
    "cuCtxGetDevice": "hipGetDevice",
    "cuLaunchKernel": "hipModuleLaunchKernel",
    "cuStreamSynchronize": "hipStreamSynchronize",
    "cuStreamIsCapturing": "hipStreamIsCapturing",
    "cuThreadExchangeStreamCaptureMode": "hipThreadExchangeStreamCaptureMode",
    "cuEventCreate": "hipEventCreateWithFlags",
    "cuEventRecord": "hipEventRecord",
    "cuEventSynchronize": "hipEventSynchronize",
    "cuEventElapsedTime": "hipEventElapsedTime",
    "cuEventDestroy_v2": "hipEventDestroy",
    "cuCtxSynchronize": "hipDeviceSynchronize",
    "cuMemAlloc_v2": "hipMalloc",
    "cuMemFree_v2": "hipFree",
    "cuMemAllocAsync": "hipMallocAsync",
    "cuMemFreeAsync": "hipFreeAsync",
    "cuMemsetD8Async": "hipMemsetD8Async",
    "cuMemcpyHtoD_v2": "hipMemcpyHtoD",
    "cuMemcpyHtoDAsync_v2": "hipMemcpyHtoDAsync",
    "cuMemcpyDtoH_v2": "hipMemcpyDtoH",
    "cuMemcpy2DUnaligned_v2": "hipMemcpyParam2D",
}
OWN_PROTOTYPES: dict[str, list[Any]] = {
    "hipGetErrorName": [c_int],
    "hipSetDevice": [c_int],
    "hipGetDevicePropertiesR0600": [c_void_p, c_int],
    "hipModuleLoadData": [ctypes.POINTER(c_void_p), c_char_p],
    "hipModuleUnload": [c_void_p],
    "hipModuleGetFunction": [ctypes.POINTER(c_void_p), c_void_p, c_char_p],
}
_FILES = ("libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6")


def _open() -> ctypes.CDLL:
    """Prefers a copy that is already loaded: a second one cannot use the framework's memory."""
    paths: list[str] = []
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
        paths += re.findall(r"(?m) (/.*/libamdhip64[^/\n]*\.so[.\d]*)$", maps.read())[:1]
    rocm = os.environ.get("ROCM_PATH") or "/opt/rocm"
    for path in (*paths, *_FILES, *(f"{rocm}/lib/{name}" for name in _FILES)):
        with contextlib.suppress(OSError):
            return ctypes.CDLL(path)
    raise DeviceError(f"no usable HIP: libamdhip64.so is neither on the library path nor in {rocm}")


class HipDriver(Driver):
    unloading = "hipModuleUnload"

    def __init__(self) -> None:
        library = _open()
        prototypes = {name: PROTOTYPES[name] for name in MIRRORED} | OWN_PROTOTYPES
        try:
            self.functions = {name: library[MIRRORED.get(name, name)] for name in prototypes}
        except AttributeError as error:
            raise DeviceError(f"HIP is older than ROCm 6.0: {error}") from None
        for name, function in self.functions.items():
            function.argtypes = prototypes[name]
        self.functions["hipGetErrorName"].restype = c_char_p
        self.call("cuInit", 0)

    def address(self, name: str) -> int | None:
        return super().address(name) if name in self.functions else 0

    def error(self, name: str, status: int) -> DriverError:
        text = (self.functions["hipGetErrorName"](status) or b"").decode()
        error = DriverError(f"{MIRRORED.get(name, name)} failed: {text} ({status})")
        error.status = status
        return error

    @functools.cached_property
    def version(self) -> str:
        number = self.get("cuDriverGetVersion")
        return f"{number // 10_000_000}.{number // 100_000 % 100}"


@functools.cache
def hip_driver() -> HipDriver:
    return HipDriver()
