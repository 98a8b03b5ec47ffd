"""The interface that adapts a framework's arrays to the runtime."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..device import Device
from ..dtypes import DTYPES
from ..errors import ArgumentTypeError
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

    def as_numpy(self) -> Any:
        """Its elements as unsigned integers. On a GPU only the addresses mean anything."""
        import numpy as np

        interface = {"version": 3, "typestr": f"=u{self.itemsize}", "data": (self.address, False)}
        interface |= {"shape": self.shape, "strides": self.strides}
        return np.asarray(_ArrayInterface(interface))


class _ArrayInterface:
    def __init__(self, interface: dict[str, Any]) -> None:
        self.__array_interface__ = interface


def contiguous_strides(shape: Shape, itemsize: int = 1) -> Shape:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def swap_last(axes: Shape) -> Shape:
    return (*axes[:-2], axes[-1], axes[-2])


def transposed_strides(shape: Shape, itemsize: int = 1) -> Shape:
    return swap_last(contiguous_strides(swap_last(shape), itemsize))


def lies_transposed(shape: Shape, strides: Shape, itemsize: int = 1) -> bool:
    """Whether it would be contiguous with its last two axes swapped."""
    if len(shape) < 2:
        return False
    axes = zip(shape, strides, transposed_strides(shape, itemsize), strict=True)
    return all(length == 1 or step == wanted for length, step, wanted in axes)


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

    def is_transposed(self, array: Any, view: View) -> bool:
        """Whether a variant that takes the transposed layout can use this array without a copy."""
        if view.strides is None:
            return 0 in view.shape or 1 in view.shape[-2:]
        if view.dtype not in DTYPES or view.address % view.itemsize:
            return False
        return lies_transposed(view.shape, view.strides, view.itemsize)

    def swapped(self, array: Any) -> Any:
        """The array with its last two axes swapped, to pass to `stage` with the swapped view."""
        return array.swapaxes(-1, -2)

    def why_unwritable(self, array: Any, view: View) -> str | None:
        """Why the array cannot be an output or an update, or None if it can."""
        if not view.is_writable:
            return "is read-only"
        if view.strides is None or 0 in view.shape or view.dtype not in DTYPES:
            return None
        # After slicing and transposing, each stride is at least the span of the smaller strides'
        # axes.
        span = view.itemsize
        for step, length in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
            if length > 1 and step == 0:
                return "is read-only, since it is broadcast"
            if length > 1 and step < span:
                return "is written, but its strides let its own elements overlap"
            span += step * (length - 1)
        return None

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
        """A contiguous, aligned temporary for the array, with its values if `keeps_values`."""
        copy = self.allocator(view.shape, view.dtype, array, alignment)()
        if keeps_values:
            self.assign(copy, array)
        return copy

    def unstage(self, array: Any, view: View, staged: Any) -> None:
        self.assign(array, staged)

    def assign(self, array: Any, source: Any) -> None:
        array[...] = source

    def stream_getter(self, device: Any) -> Callable[[], int]:
        """A function that returns the framework's current stream on a GPU."""
        return int

    def native_stream_getter(self, device: Any) -> Any:
        """Like `stream_getter`, for the C extension, which also accepts a DLPack exchange
        capsule."""
        return self.stream_getter(device)

    def register_with_extension(self, array_type: type) -> bool:
        """Tells the C extension how to read arrays of this class, if it can."""
        return False
