"""What the call path needs of a place where kernels run."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from .dtypes import DTYPES, bfloat16_bits

T = TypeVar("T")

# Takes one value for each of a launch's parameters, and a stream.
Launcher = Callable[[list[Any], int], None]


class Launch(NamedTuple):
    """One launch of a variant, worked out for one call's sizes."""

    symbol: str
    types: tuple[str, ...]  # for each parameter: "pointer", or a dtype's name
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared: int
    scratch: tuple[int, ...]  # for each hidden trailing pointer: its bytes for each block


class Binary(Protocol):
    def load(self, device: object, loader: Callable[[str, bytes], T]) -> T:
        """Once for each device, hands the checked file's path and bytes to `loader`."""


class Device(Protocol):
    name: str
    provides: frozenset[str]  # a variant runs here if this holds all that it needs

    def launcher(self, binary: Binary, launch: Launch) -> Launcher: ...


class Tensor(NamedTuple):
    """Contiguous memory on a device. Kernels take one wherever they take an array."""

    address: int
    dtype: str
    shape: tuple[int, ...]
    device: Device


class Frames:
    """Packs values into the `void **args` that CPU entries and GPU launches both take."""

    def __init__(self, types: Sequence[str]) -> None:
        slots = [
            "Q" if name == "pointer" else f"{DTYPES[name].code}{8 - DTYPES[name].size}x"
            for name in types
        ]
        self._layout = struct.Struct("=" + "".join(slots))
        self._bfloat16_slots = [slot for slot, name in enumerate(types) if name == "bfloat16"]
        self._count = len(types)
        # A frame serves one call at a time, and calls come from any thread.
        self._spare: list[tuple[Any, Any]] = []

    def take(self, values: list[Any]) -> tuple[Any, Any]:
        """Returns the pointers and the memory that they point to. Give both back after use."""
        try:
            frame = self._spare.pop()
        except IndexError:
            memory = (ctypes.c_uint64 * self._count)()
            start = ctypes.addressof(memory)
            pointers = (ctypes.c_void_p * self._count)(*range(start, start + 8 * self._count, 8))
            frame = pointers, memory
        for slot in self._bfloat16_slots:
            values[slot] = bfloat16_bits(values[slot])
        self._layout.pack_into(frame[1], 0, *values)
        return frame

    def give_back(self, frame: tuple[Any, Any]) -> None:
        self._spare.append(frame)
