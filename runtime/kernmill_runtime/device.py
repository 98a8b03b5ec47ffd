"""The interface of a device that runs kernels, and the values that describe a launch."""

import ctypes
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol, TypeVar

from .dtypes import DTYPES

T = TypeVar("T")
LARGEST_PORTABLE_CLUSTER = 8
PARAMETER_BYTES = {"pointer": 8, "descriptor": 128}  # of the types that are no dtypes

# A launcher takes one value for each of a launch's parameters, and a stream. For the C extension it
# also has a `handle`: the address of a CPU entry point, or a GPU function.
Launcher = Callable[[list[Any], int], None]


class Descriptor(NamedTuple):
    """A parameter that is passed as a TMA descriptor of the tensor at the given address."""

    position: int
    dtype: str
    shape: tuple[int, ...]
    block: tuple[int, ...]
    swizzle: int
    windows: tuple[int, ...] = ()  # size, stride and padding, each for the height and the width
    strides: tuple[int, ...] = ()  # in elements, of all axes but the last; none if contiguous


class Packing(NamedTuple):
    """How values are written to one buffer, as the members of structs."""

    size: int
    fields: Sequence[tuple[int, int]]  # the offset and the bytes of each value
    starts: Sequence[int]  # the offset of each of the function's own arguments

    @classmethod
    def of(cls, entry: Mapping[str, Any]) -> "Packing | None":
        """`entry` is a manifest's launch or fill."""
        if (packed := entry.get("packed")) is None:
            return None
        sizes = (PARAMETER_BYTES.get(name) or DTYPES[name].size for _, name in entry["parameters"])
        fields = [*zip(packed["offsets"], sizes, strict=True)]
        if not all(0 <= offset <= packed["bytes"] - size for offset, size in fields):
            raise LookupError("a member lies outside its struct")  # a damaged manifest
        return cls(packed["bytes"], fields, packed["starts"])

    def pack(self, pointers: Sequence[int]) -> Any:
        """A new buffer with the values at these addresses."""
        buffer = ctypes.create_string_buffer(self.size)
        for (offset, size), pointer in zip(self.fields, pointers, strict=True):
            ctypes.memmove(ctypes.addressof(buffer) + offset, pointer, size)
        return buffer


class Filling(NamedTuple):
    """What one call writes to a `__constant__` variable."""

    symbol: str
    size: int
    host: Any = None  # a buffer with all of its bytes; without one, the next two fields apply
    source: int = 0  # the address on the GPU to copy from
    copied: int = 0  # the bytes to copy, after which it is zero


class Launch(NamedTuple):
    """One launch of a variant, worked out for one call's sizes."""

    number: int  # its place among the variant's launches
    symbol: str
    types: tuple[str, ...]  # for each parameter: "pointer", or a dtype's name
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared: int
    needs: Sequence[str]
    cluster: tuple[int, int, int] = (1, 1, 1)
    descriptors: Sequence[Descriptor] = ()
    starts_early: bool = False  # programmatic dependent launch
    is_cooperative: bool = False  # all of its blocks run at the same time
    cuda: str | None = None  # the oldest CUDA whose driver takes its binary
    packing: Packing | None = None  # if the function takes structs


class Limits(NamedTuple):
    """The largest launch that a GPU takes."""

    blocks: tuple[int, int, int]  # along each axis of the grid
    threads: int  # along any one axis of the grid
    shared: int


class Binary(Protocol):
    def load(self, device: object, loader: Callable[[str, bytes], T]) -> T:
        """Calls `loader` with the file's path and verified bytes, once for each device."""


class Device:
    """The defaults in this base class are those of a device that uses host memory."""

    name: str
    provides: frozenset[str]  # a variant runs here if its `needs` are a subset of this
    compiles: frozenset[str] = frozenset()  # the same, for a variant's PTX
    is_host = True

    @property
    def model(self) -> str:
        return self.name

    @property
    def architecture(self) -> str:
        """The highest target that it runs."""
        return self.name

    @property
    def description(self) -> str:
        return f"{self.model} ({self.architecture})"

    def launcher(self, binary: Binary, launch: Launch) -> Launcher:
        """Raises UnfitBinaryError for the binary, or OverflowError for the geometry."""
        raise NotImplementedError

    def current(self, address: int = 0) -> AbstractContextManager[Any]:
        """A context manager that makes the device current. Launches must happen inside it."""
        return nullcontext()

    def partition_for(self, stream: int) -> "Device":
        """The partition of this device that runs the stream's work. Usually that is all of it."""
        return self

    def is_capturing(self, stream: int) -> bool:
        """Whether launches on the stream go into a graph."""
        return False

    def keep_for_graph(self, stream: int, objects: Iterable[object]) -> None:
        """Keeps the objects alive for as long as the graph that the stream is capturing."""

    def filled(
        self, binary: Binary, fillings: Sequence[Filling], stream: int
    ) -> AbstractContextManager[Binary]:
        """Fills `__constant__` variables for the launches inside the `with` block, which must use
        the binary that it gives."""
        raise NotImplementedError

    def unload_unused(self) -> None:
        """Unloads binaries that are no longer referenced. Must not be called during a capture."""

    def wait(self, stream: int) -> None:
        """Returns when the stream's work is done."""

    def zero(self, address: int, size: int, stream: int) -> None:
        ctypes.memset(self.host_address(address), 0, size)

    def write(self, address: int, data: bytes, stream: int) -> None:
        """Copies from the host, in the stream's order. A graph that captures it keeps the data."""
        ctypes.memmove(self.host_address(address), data, len(data))

    def host_address(self, address: int) -> int:
        """Where this process finds the memory that a kernel on the host has at `address`."""
        return address


class BareTensor(NamedTuple):
    """Memory on a device. Kernels take one wherever they take an array."""

    address: int
    dtype: str
    shape: tuple[int, ...]
    device: Device
    strides: tuple[int, ...] | None = None  # in bytes; None if it is contiguous


class Frames:
    """Packs values into the `void **args` that CPU entries and GPU launches both take."""

    def __init__(self, types: Sequence[str]) -> None:
        slots = [
            "Q" if name == "pointer" else f"{DTYPES[name].code}{8 - DTYPES[name].size}x"
            for name in types
        ]
        self._layout = struct.Struct("=" + "".join(slots))
        # Float types that the struct module lacks are packed as their bit patterns.
        self._encoded = [
            (slot, DTYPES[name].encode)
            for slot, name in enumerate(types)
            if name != "pointer" and DTYPES[name].is_float and slots[slot][0] in "BH"
        ]
        self._count = len(types)
        # A frame serves one call at a time, and calls come from any thread.
        self._free: list[tuple[Any, Any]] = []

    def take(self, values: list[Any]) -> tuple[Any, Any]:
        """Returns the pointers and the memory that they point to. Pass them to `release` later."""
        try:
            frame = self._free.pop()
        except IndexError:
            memory = (ctypes.c_uint64 * self._count)()
            start = ctypes.addressof(memory)
            pointers = (ctypes.c_void_p * self._count)(*range(start, start + 8 * self._count, 8))
            frame = pointers, memory
        for slot, encode in self._encoded:
            values[slot] = encode(values[slot])
        self._layout.pack_into(frame[1], 0, *values)
        return frame

    def release(self, frame: tuple[Any, Any]) -> None:
        self._free.append(frame)
