"""An NVIDIA GPU as a device. Its binaries belong to no context, and so serve every one."""

import contextlib
import ctypes
import functools
import math
import re
import threading
from collections.abc import Iterator
from typing import Any

from .device import Binary, Device, Frames, Launch, Launcher
from .driver import Driver, DriverError, driver
from .errors import UnfitBinaryError
from .tensor_maps import tensor_map

__all__ = ["Gpu", "driver", "gpu"]

# From cuda.h.
_L2_CACHE_SIZE = 38
_COMPUTE_CAPABILITY_MAJOR = 75
_COMPUTE_CAPABILITY_MINOR = 76
_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14
_LARGEST_PORTABLE_CLUSTER = 8
_CLUSTER_DIMENSION = 4
_PROGRAMMATIC_STREAM_SERIALIZATION = 6
_POINTER_CONTEXT = 1
_GRID_LIMITS = (2**31 - 1, 65535, 65535)
_UNSUPPORTED_PTX_VERSION = 222
# An invalid image, none for this GPU, bad PTX, no JIT, PTX too new, JIT disabled, invalid source.
_UNFIT_IMAGE = (200, 209, 218, 221, _UNSUPPORTED_PTX_VERSION, 223, 300)


class _Image:
    """A cubin or PTX, which the driver has taken or refused."""

    def __init__(self, path: str, content: bytes) -> None:
        self._content = content  # the driver loads lazily, and may come back for it
        self._library = 0
        self._kernels: dict[str, int] = {}
        self._shared: dict[str, int] = {}  # the most that each has been allowed
        self._refusal: str | None = None
        self._lock = threading.Lock()

    def _describe(self, error: DriverError) -> str:
        version = re.search(rb"^\.version (\d+\.\d+)", self._content, re.MULTILINE)
        if self._content.startswith(b"\x7fELF") or not version:
            return f"the driver refuses its cubin ({error}); a newer driver may take it"
        remedy = "; it needs a newer driver" * (error.status == _UNSUPPORTED_PTX_VERSION)
        return f"the driver refuses its PTX {version[1].decode()} ({error}){remedy}"

    def _find(self, cuda: Driver, symbol: str) -> int:
        try:
            no_options = (None, None, 0) * 2
            self._library = self._library or cuda.get(
                "cuLibraryLoadData", self._content, *no_options
            )
            kernel: int = cuda.get("cuLibraryGetKernel", self._library, symbol.encode())
            cuda.get("cuKernelGetFunction", kernel)  # only now does it really load
        except DriverError as error:
            if error.status not in _UNFIT_IMAGE:
                raise
            self._refusal = self._describe(error)
            raise UnfitBinaryError(self._refusal) from None
        return kernel

    def kernel(self, cuda: Driver, device: int, launch: Launch) -> int:
        with self._lock:
            if self._refusal:
                raise UnfitBinaryError(self._refusal)
            if launch.symbol not in self._kernels:
                self._kernels[launch.symbol] = self._find(cuda, launch.symbol)
            kernel = self._kernels[launch.symbol]
            if launch.shared > self._shared.get(launch.symbol, 0):
                allowance = (_MAX_DYNAMIC_SHARED_SIZE_BYTES, launch.shared)
                cuda.call("cuKernelSetAttribute", *allowance, kernel, device)
                self._shared[launch.symbol] = launch.shared
            if math.prod(launch.cluster) > _LARGEST_PORTABLE_CLUSTER:
                allowance = (_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
                cuda.call("cuKernelSetAttribute", *allowance, kernel, device)
            return kernel


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("geometry", ctypes.c_uint * 7),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


class _Launcher:
    def __init__(self, gpu: "Gpu", kernel: int, launch: Launch) -> None:
        self._gpu = gpu
        self._kernel = kernel
        self._frames = Frames(launch.types)
        self._geometry = (*launch.grid, *launch.block, launch.shared)
        self.tensor_maps = [tensor_map(gpu.driver, each) for each in launch.descriptors]
        wanted: list[Any] = []
        if launch.cluster != (1, 1, 1):
            wanted.append((_CLUSTER_DIMENSION, 0, *launch.cluster))
        if launch.starts_early:
            wanted.append((_PROGRAMMATIC_STREAM_SERIALIZATION, 0, 1))
        # A CUlaunchAttribute is an id, padding, and 64 bytes.
        self._attributes = (ctypes.c_uint * 18 * len(wanted))(*wanted)

    @functools.cached_property
    def handle(self) -> int:
        """Its function in the primary context, which saves each replay a look-up."""
        cuda = self._gpu.driver
        cuda.call("cuCtxPushCurrent_v2", self._gpu.primary_context)
        try:
            return int(cuda.get("cuKernelGetFunction", self._kernel))
        finally:
            cuda.get("cuCtxPopCurrent_v2")

    def __call__(self, values: list[Any], stream: int) -> None:
        cuda, frame = driver(), self._frames.take(values)
        encoded = {
            each.position: each.encode(cuda, values[each.position]) for each in self.tensor_maps
        }
        for position, words in encoded.items():
            frame[0][position] = ctypes.addressof(words)
        if not self._attributes:
            cuda.call("cuLaunchKernel", self._kernel, *self._geometry, stream, frame[0], None)
        else:
            attributes = ctypes.addressof(self._attributes), len(self._attributes)
            config = _LaunchConfig(self._geometry, stream, *attributes)
            cuda.call("cuLaunchKernelEx", ctypes.byref(config), self._kernel, frame[0], None)
        self._frames.give_back(frame)


class Gpu(Device):
    is_host = False

    def __init__(self, ordinal: int) -> None:
        self.name = f"cuda:{ordinal}"
        self.ordinal = ordinal
        self.driver = driver()
        self.handle: int = self.driver.get("cuDeviceGet", ordinal)
        major = self._attribute(_COMPUTE_CAPABILITY_MAJOR)
        minor = self._attribute(_COMPUTE_CAPABILITY_MINOR)
        self._capability = 10 * major + minor
        # A cubin runs on later GPUs of its major version, and PTX on all later GPUs, unless
        # they are built for an `a` target.
        own = f"{self.architecture}a"
        self.provides = frozenset({own, *(f"sm_{major}{step}" for step in range(minor + 1))})
        self.compiles = frozenset({own, *(f"sm_{n}" for n in range(50, self._capability + 1))})

    def _attribute(self, which: int) -> int:
        return int(self.driver.get("cuDeviceGetAttribute", which, self.handle))

    @functools.cached_property
    def model(self) -> str:
        text = ctypes.create_string_buffer(256)
        self.driver.call("cuDeviceGetName", text, len(text), self.handle)
        return text.value.decode()

    @property
    def architecture(self) -> str:
        return f"sm_{self._capability}"

    @property
    def description(self) -> str:
        return f"{self.model} ({self.architecture}, with a driver for CUDA {self.driver.version})"

    @property
    def cache_bytes(self) -> int:
        return self._attribute(_L2_CACHE_SIZE)

    @functools.cached_property
    def primary_context(self) -> int:
        """The one that torch, CuPy and JAX use."""
        return int(self.driver.get("cuDevicePrimaryCtxRetain", self.handle))

    def _context_for(self, current: int, address: int) -> int:
        if current == self.primary_context:
            return current
        if not current or self.driver.get("cuCtxGetDevice") != self.handle:
            return self.primary_context
        with contextlib.suppress(DriverError):  # memory from a pool has no owner
            return int(
                self.driver.get("cuPointerGetAttribute", _POINTER_CONTEXT, address) or current
            )
        return current

    @contextlib.contextmanager
    def current(self, address: int = 0) -> Iterator[Driver]:
        """Makes this GPU the thread's own for a while. Where the application has put a context of
        its own on it, the owner of `address` is used."""
        current = self.driver.get("cuCtxGetCurrent")
        if (wanted := self._context_for(current, address)) == current:
            yield self.driver
            return
        self.driver.call("cuCtxPushCurrent_v2", wanted)
        try:
            yield self.driver
        finally:
            self.driver.get("cuCtxPopCurrent_v2")

    def launcher(self, binary: Binary, launch: Launch) -> Launcher:
        """What it returns is to be called inside `current`, and so is `zero`."""
        if any(count > limit for count, limit in zip(launch.grid, _GRID_LIMITS, strict=True)):
            raise OverflowError(f"the grid {launch.grid} is past CUDA's limit {_GRID_LIMITS}")
        if launch.shared > (limit := self._attribute(_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)):
            raise UnfitBinaryError(f"needs {launch.shared:,} bytes of shared memory, not {limit:,}")
        with self.current() as cuda:
            kernel = binary.load(self, _Image).kernel(cuda, self.handle, launch)
        return _Launcher(self, kernel, launch)

    def zero(self, address: int, size: int, stream: int) -> None:
        self.driver.call("cuMemsetD8Async", address, 0, size, stream)

    def wait(self, stream: int) -> None:
        with self.current() as cuda:
            cuda.call("cuStreamSynchronize", stream)


_GPUS: dict[int, Gpu] = {}


def gpu(ordinal: int) -> Gpu:
    return _GPUS.get(ordinal) or _GPUS.setdefault(ordinal, Gpu(ordinal))
