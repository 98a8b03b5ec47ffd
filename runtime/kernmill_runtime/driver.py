"""ctypes bindings for the functions of NVIDIA's driver that kernmill uses."""

import collections
import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from .errors import DeviceError

PROTOTYPES: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuDriverGetVersion": [POINTER(c_int)],
    "cuGetErrorName": [c_int, POINTER(c_char_p)],
    "cuDeviceGetCount": [POINTER(c_int)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetName": [c_char_p, c_int, c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxGetCurrent": [POINTER(c_void_p)],
    "cuCtxGetDevice": [POINTER(c_int)],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [POINTER(c_void_p)],
    "cuCtxSynchronize": [],
    "cuCtxGetId": [c_void_p, POINTER(c_uint64)],
    "cuPointerGetAttribute": [POINTER(c_void_p), c_int, c_uint64],
    "cuLibraryLoadData": [POINTER(c_void_p), c_char_p, *[c_void_p, c_void_p, c_uint] * 2],
    "cuLibraryUnload": [c_void_p],
    "cuLibraryGetKernel": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuLibraryGetGlobal": [POINTER(c_uint64), POINTER(c_size_t), c_void_p, c_char_p],
    "cuKernelGetFunction": [POINTER(c_void_p), c_void_p],
    "cuKernelGetAttribute": [POINTER(c_int), c_int, c_void_p, c_int],
    "cuKernelSetAttribute": [c_int, c_int, c_void_p, c_int],
    "cuOccupancyMaxActiveClusters": [POINTER(c_int), c_void_p, c_void_p],
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": [POINTER(c_int), c_void_p, c_int, c_size_t],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p],
    "cuLaunchKernelEx": [c_void_p] * 4,
    "cuTensorMapEncodeTiled": [c_void_p, c_int, c_uint, c_uint64, *[c_void_p] * 4, *[c_int] * 4],
    "cuTensorMapEncodeIm2col": [
        *(c_void_p, c_int, c_uint, c_uint64, *[c_void_p] * 4),
        *(c_uint, c_uint, c_void_p, *[c_int] * 4),
    ],
    "cuStreamSynchronize": [c_void_p],
    "cuStreamWaitEvent": [c_void_p, c_void_p, c_uint],
    "cuStreamIsCapturing": [c_void_p, POINTER(c_int)],
    "cuStreamGetCtx": [c_void_p, POINTER(c_void_p)],
    "cuStreamGetCaptureInfo_v2": [c_void_p] * 6,
    "cuThreadExchangeStreamCaptureMode": [POINTER(c_int)],
    "cuUserObjectCreate": [POINTER(c_void_p), c_void_p, c_void_p, c_uint, c_uint],
    "cuGraphRetainUserObject": [c_void_p, c_void_p, c_uint, c_uint],
    "cuEventCreate": [POINTER(c_void_p), c_uint],
    "cuEventRecord": [c_void_p, c_void_p],
    "cuEventSynchronize": [c_void_p],
    "cuEventElapsedTime": [POINTER(c_float), c_void_p, c_void_p],
    "cuEventDestroy_v2": [c_void_p],
    "cuMemAlloc_v2": [POINTER(c_uint64), c_size_t],
    "cuMemFree_v2": [c_uint64],
    "cuMemAllocAsync": [POINTER(c_uint64), c_size_t, c_void_p],
    "cuMemFreeAsync": [c_uint64, c_void_p],
    "cuMemsetD8Async": [c_uint64, ctypes.c_ubyte, c_size_t, c_void_p],
    "cuMemsetD2D8Async": [c_uint64, c_size_t, ctypes.c_ubyte, c_size_t, c_size_t, c_void_p],
    "cuMemcpyHtoD_v2": [c_uint64, c_void_p, c_size_t],
    "cuMemcpyHtoDAsync_v2": [c_uint64, c_void_p, c_size_t, c_void_p],
    "cuMemcpyDtoH_v2": [c_void_p, c_uint64, c_size_t],
    "cuMemcpy2DUnaligned_v2": [c_void_p],
    "cuMemcpyDtoDAsync_v2": [c_uint64, c_uint64, c_size_t, c_void_p],
}
_CAPTURE_MODE_RELAXED = 2
_OUT_OF_MEMORY, _DEVICE_UNAVAILABLE = 2, 46


class DriverError(DeviceError):
    status = 0

    @property
    def is_transient(self) -> bool:
        """Whether another program may be holding the GPU or its memory."""
        return self.status in (_OUT_OF_MEMORY, _DEVICE_UNAVAILABLE)


class Driver:
    unloading = "cuLibraryUnload"  # the function that unloads a binary

    def __init__(self) -> None:
        try:
            library = ctypes.CDLL("libcuda.so.1")
            self.functions = {name: getattr(library, name) for name in PROTOTYPES}
        except OSError as error:
            raise DeviceError(f"no usable NVIDIA driver: {error}") from None
        except AttributeError as error:
            raise DeviceError(f"the NVIDIA driver is older than CUDA 12.0: {error}") from None
        for name, function in self.functions.items():
            function.argtypes = PROTOTYPES[name]
        self._green_context_of = getattr(library, "cuStreamGetGreenCtx", None)  # from CUDA 12.4
        self.call("cuInit", 0)

    def address(self, name: str) -> int | None:
        return ctypes.cast(self.functions[name], c_void_p).value

    def error(self, name: str, status: int) -> DriverError:
        text = c_char_p()
        self.functions["cuGetErrorName"](status, byref(text))
        error = DriverError(f"{name} failed: {(text.value or b'').decode()} ({status})")
        error.status = status
        return error

    def call(self, name: str, *arguments: Any) -> None:
        if status := self.functions[name](*arguments):
            raise self.error(name, status)

    def get(self, name: str, *arguments: Any) -> Any:
        """Calls a function that returns its result through its first parameter."""
        result = self.functions[name].argtypes[0]._type_()
        self.call(name, byref(result), *arguments)
        return result.value or 0

    @functools.cached_property
    def version(self) -> str:
        """The newest CUDA that it supports."""
        number = self.get("cuDriverGetVersion")
        return f"{number // 1000}.{number % 1000 // 10}"

    @functools.cached_property
    def _unused(self) -> collections.deque[tuple[int, bytes]]:
        return collections.deque()

    def unload_after(self, owner: object, handle: int, content: bytes) -> None:
        """Queues a binary for `unload_unused` once `owner` has been garbage collected.

        Unloading at once is not possible: it would break a graph capture that is under way.
        `content` is kept until then, since the driver loads lazily and may still read it.
        """
        weakref.finalize(owner, self._unused.append, (handle, content)).atexit = False

    def unload_unused(self) -> None:
        """Must not be called while this thread captures a graph. Waits for the GPU's work."""
        if not self._unused:
            return
        with self.allowed_during_captures(), contextlib.suppress(IndexError):  # the queue is empty
            while unused := self._unused.pop():
                self.call(self.unloading, unused[0])

    @contextlib.contextmanager
    def allowed_during_captures(self) -> Iterator[None]:
        """Any thread's capture of a graph would otherwise forbid loading and unloading."""
        mode = c_int(_CAPTURE_MODE_RELAXED)
        self.call("cuThreadExchangeStreamCaptureMode", byref(mode))
        try:
            yield
        finally:
            self.call("cuThreadExchangeStreamCaptureMode", byref(mode))

    def is_in_a_green_context(self) -> bool:
        green = c_void_p()
        if self._green_context_of:
            self._green_context_of(None, byref(green))
        return bool(green.value)

    def is_capturing(self, stream: int) -> bool:
        status = c_int()
        return bool(self.functions["cuStreamIsCapturing"](stream, byref(status)) or status.value)


@functools.cache
def driver() -> Driver:
    return Driver()
