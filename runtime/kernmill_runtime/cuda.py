"""NVIDIA GPUs, through the driver library alone."""

import contextlib
import ctypes
import functools
import math
from collections.abc import Iterator
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from .device import Binary, Frames, Launch, Launcher
from .errors import ArgumentValueError, DeviceError

# From cuda.h.
_COMPUTE_CAPABILITY_MAJOR = 75
_COMPUTE_CAPABILITY_MINOR = 76
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
_GRID_LIMITS = (2**31 - 1, 65535, 65535)

_PROTOTYPES: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuDriverGetVersion": [POINTER(c_int)],
    "cuGetErrorName": [c_int, POINTER(c_char_p)],
    "cuDeviceGetCount": [POINTER(c_int)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetName": [c_char_p, c_int, c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [POINTER(c_void_p)],
    "cuCtxSynchronize": [],
    "cuModuleLoadData": [POINTER(c_void_p), c_char_p],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuFuncSetAttribute": [c_void_p, c_int, c_int],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p],
    "cuMemAlloc_v2": [POINTER(c_uint64), c_size_t],
    "cuMemFree_v2": [c_uint64],
    "cuMemAllocAsync": [POINTER(c_uint64), c_size_t, c_void_p],
    "cuMemFreeAsync": [c_uint64, c_void_p],
    "cuMemcpyHtoD_v2": [c_uint64, c_void_p, c_size_t],
    "cuMemcpyDtoH_v2": [c_void_p, c_uint64, c_size_t],
}


class Driver:
    def __init__(self) -> None:
        try:
            library = ctypes.CDLL("libcuda.so.1")
            self._functions = {name: getattr(library, name) for name in _PROTOTYPES}
        except (OSError, AttributeError) as error:
            raise DeviceError(f"no usable NVIDIA driver: {error}") from None
        for name, function in self._functions.items():
            function.argtypes = _PROTOTYPES[name]
        self.call("cuInit", 0)

    def call(self, name: str, *arguments: Any) -> None:
        status = self._functions[name](*arguments)
        if status:
            text = c_char_p()
            self._functions["cuGetErrorName"](status, byref(text))
            raise DeviceError(f"{name} failed: {(text.value or b'').decode()} ({status})")

    def get(self, name: str, *arguments: Any) -> int:
        """Calls a function that returns its result through its first parameter."""
        result = _PROTOTYPES[name][0]._type_()
        self.call(name, byref(result), *arguments)
        return int(result.value or 0)


@functools.cache
def driver() -> Driver:
    return Driver()


class Gpu:
    """One GPU's primary context, which is the one that torch and CuPy use."""

    def __init__(self, ordinal: int) -> None:
        self.name = f"cuda:{ordinal}"
        self.ordinal = ordinal
        self._driver = driver()
        self._handle = self._driver.get("cuDeviceGet", ordinal)
        major = self._driver.get("cuDeviceGetAttribute", _COMPUTE_CAPABILITY_MAJOR, self._handle)
        minor = self._driver.get("cuDeviceGetAttribute", _COMPUTE_CAPABILITY_MINOR, self._handle)
        # A cubin runs on later GPUs of its major version, unless it is built for an `a` target.
        earlier = {f"sm_{major}{step}" for step in range(minor + 1)}
        self.provides = frozenset({f"sm_{major}{minor}a", *earlier})

    @property
    def model(self) -> str:
        text = ctypes.create_string_buffer(256)
        self._driver.call("cuDeviceGetName", text, len(text), self._handle)
        return text.value.decode()

    @functools.cached_property
    def _context(self) -> int:
        return self._driver.get("cuDevicePrimaryCtxRetain", self._handle)

    @contextlib.contextmanager
    def current(self) -> Iterator[Driver]:
        """Makes this GPU the thread's own for a while, whatever the application has chosen."""
        self._driver.call("cuCtxPushCurrent_v2", self._context)
        try:
            yield self._driver
        finally:
            self._driver.get("cuCtxPopCurrent_v2")

    def _function(self, binary: Binary, launch: Launch) -> int:
        with self.current() as cuda:
            module = binary.load(self, lambda path, content: cuda.get("cuModuleLoadData", content))
            function = cuda.get("cuModuleGetFunction", module, launch.symbol.encode())
            cuda.call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, launch.shared)
        return function

    def launcher(self, binary: Binary, launch: Launch) -> Launcher:
        if any(count > limit for count, limit in zip(launch.grid, _GRID_LIMITS, strict=True)):
            raise ArgumentValueError(f"the grid {launch.grid} is past CUDA's limit {_GRID_LIMITS}")
        function = self._function(binary, launch)
        frames = Frames(launch.types + ("pointer",) * len(launch.scratch))
        scratch_sizes = [size * math.prod(launch.grid) for size in launch.scratch]
        geometry = (*launch.grid, *launch.block, launch.shared)

        def run(values: list[Any], stream: int) -> None:
            with self.current() as cuda:
                scratch = [s and cuda.get("cuMemAllocAsync", s, stream) for s in scratch_sizes]
                frame = frames.take(values + scratch)
                try:
                    cuda.call("cuLaunchKernel", function, *geometry, stream, frame[0], None)
                finally:
                    frames.give_back(frame)
                    for address in filter(None, scratch):
                        cuda.call("cuMemFreeAsync", address, stream)

        return run


@functools.cache
def gpu(ordinal: int) -> Gpu:
    return Gpu(ordinal)
