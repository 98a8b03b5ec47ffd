"""An AMD GPU as a device."""

import contextlib
import ctypes
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from .device import Binary, Device, Frames, Launch, Launcher, Limits
from .driver import Driver, DriverError
from .errors import UnfitBinaryError
from .hip_driver import hip_driver

# Of hipDeviceProp_tR0600, in hip_runtime_api.h. The model's name comes first.
PROPERTIES_BYTES, SHARED_BYTES_OFFSET, ARCHITECTURE_OFFSET = 1472, 296, 1160
CLOCK_OFFSET, MULTIPROCESSORS_OFFSET = 348, 388
# An invalid image, none for this GPU, an invalid kernel file, source or shared object.
UNFIT_IMAGE = (200, 209, 218, 300, 303)
_MAX_THREADS = 2**32 - 1  # along each axis of a grid


class _HipModule:
    """A code object on one GPU. It is loaded at its first use, and a failure is remembered."""

    def __init__(self, path: str, content: bytes) -> None:
        self._content = content
        self._module = 0
        self._functions: dict[str, int] = {}
        self._load_error: str | None = None
        self._lock = threading.Lock()

    def function(self, hip: Driver, symbol: str) -> int:
        with self._lock:
            if not self._module and not self._load_error:
                try:
                    self._module = hip.get("hipModuleLoadData", self._content)
                    hip.unload_after(self, self._module, self._content)
                except DriverError as error:
                    if error.status not in UNFIT_IMAGE:
                        raise
                    self._load_error = f"HIP refuses its code object ({error})"
            if self._load_error:
                raise UnfitBinaryError(self._load_error)
            if symbol not in self._functions:
                found = hip.get("hipModuleGetFunction", self._module, symbol.encode())
                self._functions[symbol] = found
            return self._functions[symbol]


class _HipLauncher:
    def __init__(self, hip: Driver, module: _HipModule, launch: Launch) -> None:
        self.handle = module.function(hip, launch.symbol)
        self._module = module  # keeps the module loaded
        self._hip = hip
        self._frames = Frames(launch.types)
        self._geometry = (*launch.grid, *launch.block, launch.shared)

    def __call__(self, values: list[Any], stream: int) -> None:
        frame = self._frames.take(values)
        self._hip.call("cuLaunchKernel", self.handle, *self._geometry, stream, frame[0], None)
        self._frames.release(frame)


class AmdGpu(Device):
    is_host = False
    primary_context = 0  # HIP has a current device in place of contexts

    def __init__(self, ordinal: int) -> None:
        self.name = f"hip:{ordinal}"
        self.ordinal = self.handle = ordinal
        self.driver = hip_driver()
        self._properties = ctypes.create_string_buffer(PROPERTIES_BYTES)
        self.driver.call("hipGetDevicePropertiesR0600", self._properties, ordinal)
        self.provides = frozenset({self.architecture})
        self._captured: dict[int, object] = {}

    def _text(self, offset: int) -> str:
        return self._properties.raw[offset:].partition(b"\0")[0].decode(errors="replace")

    @property
    def model(self) -> str:
        return self._text(0) or self.architecture

    @property
    def architecture(self) -> str:
        """Without features such as :xnack-, since code objects are built for either setting."""
        return self._text(ARCHITECTURE_OFFSET).partition(":")[0]

    @property
    def clock_mhz(self) -> float:
        """The peak clock of its compute units."""
        return ctypes.c_int.from_buffer(self._properties, CLOCK_OFFSET).value / 1000

    @property
    def multiprocessors(self) -> int:
        """Its compute units, or on RDNA its workgroup processors, which have two each."""
        return ctypes.c_int.from_buffer(self._properties, MULTIPROCESSORS_OFFSET).value

    @property
    def limits(self) -> Limits:
        shared = ctypes.c_size_t.from_buffer(self._properties, SHARED_BYTES_OFFSET).value
        return Limits((_MAX_THREADS,) * 3, _MAX_THREADS, shared)

    @property
    def description(self) -> str:
        return f"{self.model} ({self.architecture}, with HIP {self.driver.version})"

    @contextlib.contextmanager
    def current(self, address: int = 0) -> Iterator[Driver]:
        """Makes this GPU the calling thread's current device, inside the `with` block."""
        if (before := self.driver.get("cuCtxGetDevice")) == self.ordinal:
            yield self.driver
            return
        self.driver.call("hipSetDevice", self.ordinal)
        try:
            yield self.driver
        finally:
            self.driver.call("hipSetDevice", before)

    def launcher(self, binary: Binary, launch: Launch) -> Launcher:
        """The launcher must be called inside `current`, and so must `zero`."""
        axes = zip(launch.grid, launch.block, strict=True)
        if any(blocks * threads > _MAX_THREADS for blocks, threads in axes):
            raise OverflowError(
                f"the grid {launch.grid} of blocks {launch.block} is past HIP's limit of "
                f"{_MAX_THREADS:,} threads along an axis"
            )
        if launch.shared > (limit := self.limits.shared):
            raise UnfitBinaryError(f"needs {launch.shared:,} bytes of shared memory, not {limit:,}")
        with self.current() as hip:
            return _HipLauncher(hip, binary.load(self, _HipModule), launch)

    def is_capturing(self, stream: int) -> bool:
        return self.driver.is_capturing(stream)

    def keep_for_graph(self, stream: int, objects: Iterable[object]) -> None:
        """Keeps them until the process ends, since a HIP graph's destruction is not tracked."""
        self._captured.update((id(each), each) for each in objects)

    def unload_unused(self) -> None:
        self.driver.unload_unused()

    def zero(self, address: int, size: int, stream: int) -> None:
        self.driver.call("cuMemsetD8Async", address, 0, size, stream)

    def write(self, address: int, data: bytes, stream: int) -> None:
        if self.is_capturing(stream):  # otherwise the driver has read the data when it returns
            self.keep_for_graph(stream, [data])
        self.driver.call("cuMemcpyHtoDAsync_v2", address, data, len(data), stream)

    def wait(self, stream: int) -> None:
        with self.current() as hip:
            hip.call("cuStreamSynchronize", stream)


_GPUS: dict[int, AmdGpu] = {}


def gpu(ordinal: int) -> AmdGpu:
    return _GPUS.get(ordinal) or _GPUS.setdefault(ordinal, AmdGpu(ordinal))
