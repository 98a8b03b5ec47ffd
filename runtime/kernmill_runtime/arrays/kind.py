"""The interface that adapts a framework's arrays to the runtime."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..device import Device
from ..dtypes import DTYPES
from ..errors import ArgumentTypeError
from ..expressions import contiguous_strides
from ..forks import import_module

Shape = tuple[int, ...]
Allocator = Callable[[], Any]


class View(NamedTuple):
    """An array's address and layout."""

    address: int
    dtype: str
    shape: Shape
    device: Device
    strides: Shape | None = None  # in bytes; None if it is laid out as kernels expect
    is_writable: bool = True
    owner: Any = None  # keeps the memory alive

    @property
    def itemsize(self) -> int:
        return DTYPES[self.dtype].size

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    def swapped(self) -> "View":
        """The same elements, with the last two axes exchanged."""
        strides = self.strides or contiguous_strides(self.shape, self.itemsize)
        return self._replace(shape=swap_last(self.shape), strides=swap_last(strides))

    def broadcast_to(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        strides = self.strides or contiguous_strides(self.shape, self.itemsize)
        kept = (
            0 if length == 1 else step for length, step in zip(self.shape, strides, strict=True)
        )
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(strides)) + tuple(kept))

    def as_numpy(self) -> Any:
        """Its elements as unsigned integers. On a GPU only the addresses mean anything."""
        import numpy as np

        interface = {"version": 3, "typestr": f"=u{self.itemsize}", "data": (self.address, False)}
        interface |= {"shape": self.shape, "strides": self.strides}
        return np.asarray(_ArrayInterface(interface))


class _ArrayInterface:
    def __init__(self, interface: dict[str, Any]) -> None:
        self.__array_interface__ = interface


def swap_last(axes: Shape) -> Shape:
    return (*axes[:-2], axes[-1], axes[-2])


@functools.lru_cache(maxsize=256)
def dtype_name(dtype: Any) -> str:
    """Spells a byte-swapped dtype as `>f4`, so that no variant matches it."""
    name = str(dtype).removeprefix("torch.")
    return name if getattr(dtype, "isnative", True) or name[0] in "<>" else f"swapped {name}"


@functools.cache
def numpy_dtype(name: str) -> Any:
    import numpy as np

    if hasattr(np, name) or name == "bool":
        return np.dtype(name)
    try:
        return np.dtype(getattr(import_module("ml_dtypes"), name))
    except ImportError:
        raise ArgumentTypeError(f"{name} arrays need: pip install ml_dtypes") from None


@functools.cache
def find_gpu(ordinal: int, is_amd: bool = False) -> Device:
    module = import_module("..hip" if is_amd else "..cuda", __package__)
    device: Device = module.gpu(ordinal)
    return device


class ArrayKind:
    # Whether a call must synchronize, because the framework does not know the launch's stream.
    needs_waiting = False
    # Whether memory that is allocated while a graph is captured stays reserved for that graph.
    keeps_graph_memory = False

    def view(self, array: Any) -> View:
        raise NotImplementedError

    def holds_its_values(self, array: Any) -> bool:
        """False if its memory holds something from which its values have yet to be computed."""
        return True

    def element_strides(self, array: Any, view: View) -> Shape | None:
        """Its strides in elements, or None if no kernel can use the array without a copy."""
        if not self.holds_its_values(array):
            return None
        if view.strides is None or 0 in view.shape:
            return contiguous_strides(view.shape)
        if view.dtype not in DTYPES or view.address % view.itemsize:
            return None
        axes = zip(view.shape, view.strides, strict=True)
        if any(length > 1 and step % view.itemsize for length, step in axes):
            return None
        return tuple(step // view.itemsize for step in view.strides)

    def swapped(self, array: Any) -> Any:
        """The array with its last two axes swapped, to pass to `stage` with the swapped view."""
        return array.swapaxes(-1, -2)

    def why_unwritable(self, array: Any, view: View) -> str | None:
        """Why the array cannot be an output or an update, or None if it can."""
        return None if view.is_writable else "is read-only"

    def mark_written(self, array: Any) -> None:
        """Tells the framework that a kernel changes an array that the caller passed."""

    def allocator(self, shape: Shape, dtype: str, like: Any, alignment: int) -> Allocator:
        """Returns a function that allocates on the device of `like`, without keeping `like`
        alive."""
        raise NotImplementedError

    def scratch_allocator(self, size: int, like: Any, alignment: int) -> Allocator:
        """Like `allocator`, for memory that may be released as soon as the launch is enqueued."""
        return self.allocator((size,), "uint8", like, alignment)

    def address(self, scratch: Any) -> int:
        """The address of memory from `scratch_allocator` or `stage`."""
        return self.view(scratch).address

    def stage(self, array: Any, view: View, alignment: int, keeps_values: bool) -> Any:
        """A contiguous, aligned temporary for the array, with its values if `keeps_values`.

        It has the shape of `view`, to which the array is broadcast.
        """
        copy = self.allocator(view.shape, view.dtype, array, alignment)()
        if keeps_values:
            self.assign(copy, array)
        return copy

    def unstage(self, array: Any, view: View, staged: Any) -> None:
        self.assign(array, staged)

    def assign(self, array: Any, source: Any) -> None:
        array[...] = source

    def clear(self, array: Any, view: View) -> None:
        """Sets the elements of a strided array to zero, and leaves the gaps between them alone."""
        raise NotImplementedError

    def stream_getter(self, device: Any) -> Callable[[], int]:
        """A function that returns the framework's current stream on a GPU."""
        return int

    def native_stream_getter(self, device: Any) -> Any:
        """Like `stream_getter`, for the C extension, which also accepts a DLPack exchange
        capsule."""
        return self.stream_getter(device)

    def native_allocator(self, dtype: str, like: Any) -> Any:
        """A faster way for the C extension to allocate such arrays, if there is one.

        native/allocation.h says which forms it takes.
        """
        return None

    def register_with_extension(self, array_type: type) -> bool:
        """Tells the C extension how to read arrays of this class, if it can."""
        return False
