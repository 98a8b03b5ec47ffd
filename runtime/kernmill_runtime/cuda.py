"""An NVIDIA GPU as a device. Binaries are loaded as CUDA libraries, which work in any context."""

import contextlib
import copy
import ctypes
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from . import cuda_graphs
from .cuda_constants import ConstantMemory
from .cuda_images import Image, check_driver_version
from .device import Binary, Device, Filling, Frames, Launch, Launcher, Limits
from .driver import Driver, DriverError, driver
from .errors import UnfitBinaryError
from .tensor_maps import tensor_map

__all__ = ["Gpu", "driver", "gpu"]

# From cuda.h.
_MULTIPROCESSOR_COUNT = 16
_L2_CACHE_SIZE = 38
_COMPUTE_CAPABILITY_MAJOR = 75
_COMPUTE_CAPABILITY_MINOR = 76
_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97
_COOPERATIVE = 2
_CLUSTER_DIMENSION = 4
_PROGRAMMATIC_STREAM_SERIALIZATION = 6
_POINTER_CONTEXT = 1
_INVALID_CLUSTER_SIZE = 912
GRID_LIMITS = (2**31 - 1, 65535, 65535)


def _new_image(path: str, content: bytes) -> Image:
    cuda_graphs.release_destroyed_graphs()
    return Image(path, content)


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("geometry", ctypes.c_uint * 7),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


class _CudaLauncher:
    def __init__(self, gpu: "Gpu", image: Image, launch: Launch) -> None:
        self._image = image  # keeps the image loaded
        self._gpu = gpu
        self.kernel = image.kernel(gpu.driver, gpu.handle, launch)
        self._frames = Frames(launch.types)
        self._packing = launch.packing
        self.room = (
            0  # for how many blocks at once; known only for a cluster or a cooperative launch
        )
        self._geometry = (*launch.grid, *launch.block, launch.shared)
        self.tensor_maps = [tensor_map(gpu.driver, each) for each in launch.descriptors]
        wanted: list[Any] = []
        if launch.cluster != (1, 1, 1):
            wanted.append((_CLUSTER_DIMENSION, 0, *launch.cluster))
        if launch.starts_early:
            wanted.append((_PROGRAMMATIC_STREAM_SERIALIZATION, 0, 1))
        if launch.is_cooperative:
            wanted.append((_COOPERATIVE, 0, 1))
        # A CUlaunchAttribute is an id, padding, and 64 bytes.
        self.attributes = (ctypes.c_uint * 18 * len(wanted))(*wanted)

    @functools.cached_property
    def handle(self) -> int:
        """The CUfunction in the primary context, which saves each native call a look-up."""
        with self._gpu.inside(self._gpu.primary_context) as cuda:
            return int(cuda.get("cuKernelGetFunction", self.kernel))

    def _config(self, stream: int) -> Any:
        attributes = ctypes.addressof(self.attributes), len(self.attributes)
        return ctypes.byref(_LaunchConfig(self._geometry, stream, *attributes))

    def resident_blocks(self, launch: Launch, multiprocessors: int) -> int:
        """How many of its blocks can run at the same time, in the current context."""
        cuda, blocks = self._gpu.driver, math.prod(launch.cluster)
        function = cuda.get("cuKernelGetFunction", self.kernel)
        if blocks == 1:
            demands = (function, math.prod(launch.block), launch.shared)
            each = cuda.get("cuOccupancyMaxActiveBlocksPerMultiprocessor", *demands)
            return int(each * multiprocessors)
        try:
            return int(blocks * cuda.get("cuOccupancyMaxActiveClusters", function, self._config(0)))
        except DriverError as error:
            if error.status != _INVALID_CLUSTER_SIZE:
                raise
            return 0

    def __call__(self, values: list[Any], stream: int) -> None:
        cuda, frame = driver(), self._frames.take(values)
        encoded = {
            each.position: each.encode(cuda, values[each.position]) for each in self.tensor_maps
        }
        for position, words in encoded.items():
            frame[0][position] = ctypes.addressof(words)
        pointers = frame[0]
        if self._packing:
            buffer, starts = self._packing.pack(pointers), self._packing.starts
            start = ctypes.addressof(buffer)
            pointers = (ctypes.c_void_p * len(starts))(*(start + each for each in starts))
        if not self.attributes:
            cuda.call("cuLaunchKernel", self.kernel, *self._geometry, stream, pointers, None)
        else:
            cuda.call("cuLaunchKernelEx", self._config(stream), self.kernel, pointers, None)
        self._frames.release(frame)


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
        self._context = 0  # set only for a partition; see `partition_for`
        self._partitions: dict[int, Gpu] = {}  # by the driver's context id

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
    def limits(self) -> Limits:
        return Limits(GRID_LIMITS, 2**63 - 1, self._attribute(_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN))

    @functools.cached_property
    def primary_context(self) -> int:
        """The context that torch, CuPy and JAX use."""
        return int(self.driver.get("cuDevicePrimaryCtxRetain", self.handle))

    @contextlib.contextmanager
    def inside(self, context: int) -> Iterator[Driver]:
        self.driver.call("cuCtxPushCurrent_v2", context)
        try:
            yield self.driver
        finally:
            self.driver.get("cuCtxPopCurrent_v2")

    def _owner_of(self, address: int) -> int:
        """The context that allocated the address, or 0 for memory from a pool."""
        try:
            return int(self.driver.get("cuPointerGetAttribute", _POINTER_CONTEXT, address))
        except DriverError:
            return 0

    @contextlib.contextmanager
    def current(self, address: int = 0) -> Iterator[Driver]:
        """Makes a context of this GPU current on the calling thread, inside the `with` block.

        If the application has made a context current on this GPU, that one stays, since its default
        stream holds the application's work. Only memory of another context forces a switch. A green
        context needs none, because it shares the primary context's memory.
        """
        cuda = self.driver
        if (current := cuda.get("cuCtxGetCurrent")) == self.primary_context:
            yield cuda
        elif not current or cuda.get("cuCtxGetDevice") != self.handle:
            with self.inside(self.primary_context):
                yield cuda
        elif cuda.is_in_a_green_context() or (owner := self._owner_of(address)) in (0, current):
            yield cuda
        else:  # the default streams of two contexts are not ordered, so both are waited for
            cuda.call("cuStreamSynchronize", None)
            with self.inside(owner):
                yield cuda
                cuda.call("cuStreamSynchronize", None)

    def partition_for(self, stream: int) -> "Gpu":
        """A green context has fewer multiprocessors, so it gets a device object of its own."""
        context, number = ctypes.c_void_p(), ctypes.c_uint64()
        with self.current() as cuda:
            cuda.call("cuStreamGetCtx", stream, ctypes.byref(context))
        if (context.value or self.primary_context) == self.primary_context:
            return self
        cuda.call("cuCtxGetId", context, ctypes.byref(number))  # ids are never reused
        if number.value not in self._partitions:
            partition = copy.copy(self)
            partition._context = context.value or 0
            self._partitions[number.value] = partition
        return self._partitions[number.value]

    def _check_occupancy(self, launcher: _CudaLauncher, launch: Launch) -> None:
        cluster, blocks = math.prod(launch.cluster), math.prod(launch.grid)
        with self.inside(self._context or self.primary_context):
            resident = launcher.resident_blocks(launch, self._attribute(_MULTIPROCESSOR_COUNT))
        launcher.room = resident
        if resident < cluster:
            raise UnfitBinaryError(f"the GPU has no room for a cluster of {cluster} of its blocks")
        if launch.is_cooperative and resident < blocks:
            raise OverflowError(
                f"a cooperative launch needs room for all {blocks:,} blocks at once, and the GPU "
                f"has room for {resident:,}"
            )

    def launcher(self, binary: Binary, launch: Launch) -> Launcher:
        """The launcher must be called inside `current`, and so must `zero`."""
        if any(count > limit for count, limit in zip(launch.grid, GRID_LIMITS, strict=True)):
            raise OverflowError(f"the grid {launch.grid} is past CUDA's limit {GRID_LIMITS}")
        if launch.shared > (limit := self.limits.shared):
            raise UnfitBinaryError(f"needs {launch.shared:,} bytes of shared memory, not {limit:,}")
        check_driver_version(self.driver, launch.cuda)
        with self.current():
            launcher = _CudaLauncher(self, binary.load(self.name, _new_image), launch)
        if launch.is_cooperative or launch.cluster != (1, 1, 1):
            self._check_occupancy(launcher, launch)
        return launcher

    def is_capturing(self, stream: int) -> bool:
        return stream != 0 and self.driver.is_capturing(stream)

    def keep_for_graph(self, stream: int, objects: Iterable[object]) -> None:
        cuda_graphs.keep_for_graph(self.driver, stream, objects)

    @contextlib.contextmanager
    def filled(self, binary: Binary, fillings: Sequence[Filling], stream: int) -> Iterator[Binary]:
        image = binary.load(self.name, _new_image)
        if not self.is_capturing(stream):
            shared = binary.load((self.name, ConstantMemory), lambda *_: ConstantMemory(image))
            with shared.filled(self, fillings, stream, is_captured=False):
                yield binary
            return
        own = cuda_graphs.shared_by_graph(
            self.driver, stream, image, lambda: ConstantMemory(image.copy())
        )
        self.keep_for_graph(stream, fillings)
        with own.filled(self, fillings, stream, is_captured=True):
            yield own

    def unload_unused(self) -> None:
        self.driver.unload_unused()

    def zero(self, address: int, size: int, stream: int) -> None:
        self.driver.call("cuMemsetD8Async", address, 0, size, stream)

    def write(self, address: int, data: bytes, stream: int) -> None:
        if self.is_capturing(stream):  # otherwise the driver has read the data when it returns
            self.keep_for_graph(stream, [data])
        self.driver.call("cuMemcpyHtoDAsync_v2", address, data, len(data), stream)

    def wait(self, stream: int) -> None:
        with self.current() as cuda:
            cuda.call("cuStreamSynchronize", stream)


_GPUS: dict[int, Gpu] = {}


def gpu(ordinal: int) -> Gpu:
    return _GPUS.get(ordinal) or _GPUS.setdefault(ordinal, Gpu(ordinal))
