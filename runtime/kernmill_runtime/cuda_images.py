"""A cubin or PTX in the driver: loaded at its first use, and unloaded after its last."""

import ctypes
import math
import re
import threading

from .device import LARGEST_PORTABLE_CLUSTER, Launch
from .driver import Driver, DriverError
from .errors import UnfitBinaryError

# From cuda.h.
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14
_UNSUPPORTED_PTX_VERSION = 222
# An invalid image, none for this GPU, bad PTX, no JIT, PTX too new, JIT disabled, invalid source.
_UNFIT_IMAGE = (200, 209, 218, 221, _UNSUPPORTED_PTX_VERSION, 223, 300)
# The first release of NVIDIA's Linux driver for each major version of CUDA.
_DRIVER_RELEASES = {"12.0": 525, "13.0": 580}


def check_driver_version(cuda: Driver, needed: str | None) -> None:
    """`needed` is a version of CUDA from the manifest, such as "13.0"."""
    if needed and [*map(int, needed.split("."))] > [*map(int, cuda.version.split("."))]:
        release = _DRIVER_RELEASES.get(needed)
        raise UnfitBinaryError(
            f"needs a driver for CUDA {needed}{f' (release {release})' if release else ''} or "
            f"later, and this one is for CUDA {cuda.version}; upgrade the driver, or build with "
            "older compilers"
        )


class Image:
    """Every launcher refers to its image, and so does every CUDA graph that captured a launch."""

    def __init__(self, path: str, content: bytes) -> None:
        self._content = content
        self._library = 0
        self._kernels: dict[str, int] = {}
        self._shared: dict[str, int] = {}  # each kernel's current shared memory limit
        self._load_error: str | None = None
        self._lock = threading.Lock()

    def copy(self) -> "Image":
        """One that is loaded separately, and so has its own variables."""
        return Image("", self._content)

    def _describe(self, error: DriverError) -> str:
        version = re.search(rb"^\.version (\d+\.\d+)", self._content, re.MULTILINE)
        if self._content.startswith(b"\x7fELF") or not version:
            return f"the driver refuses its cubin ({error}); a newer driver may take it"
        remedy = "; it needs a newer driver" if error.status == _UNSUPPORTED_PTX_VERSION else ""
        return f"the driver refuses its PTX {version[1].decode()} ({error}){remedy}"

    def _load(self, cuda: Driver) -> int:
        if not self._library:
            no_options = (None, None, 0) * 2
            self._library = cuda.get("cuLibraryLoadData", self._content, *no_options)
            cuda.unload_after(self, self._library, self._content)
        return self._library

    def variable(self, cuda: Driver, symbol: str) -> tuple[int, int]:
        """Its address in the current context, and its size."""
        size = ctypes.c_size_t()
        with self._lock:
            named = self._load(cuda), symbol.encode()
            return cuda.get("cuLibraryGetGlobal", ctypes.byref(size), *named), size.value

    def _find(self, cuda: Driver, symbol: str) -> int:
        try:
            kernel: int = cuda.get("cuLibraryGetKernel", self._load(cuda), symbol.encode())
            cuda.get("cuKernelGetFunction", kernel)  # forces the lazy load, and so its errors
        except DriverError as error:
            if error.status not in _UNFIT_IMAGE:
                raise
            self._load_error = self._describe(error)
            raise UnfitBinaryError(self._load_error) from None
        return kernel

    def kernel(self, cuda: Driver, device: int, launch: Launch) -> int:
        with self._lock:
            if self._load_error:
                raise UnfitBinaryError(self._load_error)
            if launch.symbol not in self._kernels:
                self._kernels[launch.symbol] = self._find(cuda, launch.symbol)
            kernel = self._kernels[launch.symbol]
            if launch.shared > self._shared.get(launch.symbol, 0):
                allowance = (_MAX_DYNAMIC_SHARED_SIZE_BYTES, launch.shared)
                cuda.call("cuKernelSetAttribute", *allowance, kernel, device)
                self._shared[launch.symbol] = launch.shared
            if math.prod(launch.cluster) > LARGEST_PORTABLE_CLUSTER:
                allowance = (_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
                cuda.call("cuKernelSetAttribute", *allowance, kernel, device)
            return kernel
