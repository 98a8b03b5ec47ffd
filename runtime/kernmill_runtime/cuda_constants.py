"""Fills a binary's `__constant__` variables for one call.

All launches from a loaded binary share those variables, so calls take turns: each waits on the GPU
for the one before it, whatever their streams. A graph may be replayed at any time and from any
thread, so a captured call gets a loaded copy of the binary that only its graph and stream use.
"""

import contextlib
import ctypes
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from .cuda_images import Image
from .device import Filling
from .driver import Driver
from .errors import DeviceError

if TYPE_CHECKING:
    from .cuda import Gpu

_EVENT_DISABLE_TIMING = 2  # from cuda.h


class ConstantMemory:
    """The variables of one image. They have other addresses in each context."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self._lock = threading.Lock()
        self._addresses: dict[tuple[int, str], int] = {}  # by the context's id and the symbol
        self._events: dict[int, int] = {}  # by the context's id
        self._last_event = 0  # the end of the last call

    def load(self, device: object, loader: Any) -> Any:
        """Makes this a `Binary`, from which a GPU can make launchers."""
        return self.image

    def _address(self, cuda: Driver, context: int, filling: Filling) -> int:
        if (key := (context, filling.symbol)) not in self._addresses:
            with cuda.allowed_during_captures():
                address, size = self.image.variable(cuda, filling.symbol)
            if size != filling.size:  # a damaged manifest
                raise DeviceError(f"{filling.symbol} has {size} bytes, not {filling.size}")
            self._addresses[key] = address
        return self._addresses[key]

    def _write(self, cuda: Driver, address: int, filling: Filling, stream: int) -> None:
        if (
            filling.host is not None
        ):  # the driver has read it when this returns, or a graph keeps it
            cuda.call("cuMemcpyHtoDAsync_v2", address, filling.host, filling.size, stream)
            return
        if filling.copied:
            cuda.call("cuMemcpyDtoDAsync_v2", address, filling.source, filling.copied, stream)
        if rest := filling.size - filling.copied:
            cuda.call("cuMemsetD8Async", address + filling.copied, 0, rest, stream)

    @contextlib.contextmanager
    def filled(
        self, gpu: "Gpu", fillings: Sequence[Filling], stream: int, is_captured: bool
    ) -> Iterator[None]:
        """Inside the block, launches on the stream see these values."""
        context, number = ctypes.c_void_p(), ctypes.c_uint64()
        gpu.driver.call("cuStreamGetCtx", stream, ctypes.byref(context))
        gpu.driver.call("cuCtxGetId", context, ctypes.byref(number))
        with self._lock, gpu.inside(context.value or gpu.primary_context) as cuda:
            if self._last_event:
                cuda.call("cuStreamWaitEvent", stream, self._last_event, 0)
            try:
                for filling in fillings:
                    self._write(cuda, self._address(cuda, number.value, filling), filling, stream)
                yield
            finally:
                if not is_captured:
                    if number.value not in self._events:
                        self._events[number.value] = cuda.get(
                            "cuEventCreate", _EVENT_DISABLE_TIMING
                        )
                    self._last_event = self._events[number.value]
                    cuda.call("cuEventRecord", self._last_event, stream)
