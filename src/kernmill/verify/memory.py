"""Tensors between red zones, in the host's memory or on a GPU."""

import math
from typing import Any

import numpy as np

from kernmill_runtime.arrays import numpy_dtype
from kernmill_runtime.cuda import Gpu, driver, gpu
from kernmill_runtime.device import Device, Tensor
from kernmill_runtime.dtypes import DType
from kernmill_runtime.errors import DeviceError
from kernmill_runtime.expressions import MAX_ALIGNMENT

from ..workers.action import Job, Product
from .reference import Array

_RED_ZONE = 4096


def list_gpus(job: Job) -> Product:
    gpus: list[dict[str, Any]] = []
    try:
        cuda = driver()
        for device in map(gpu, range(cuda.get("cuDeviceGetCount"))):
            facts = {
                "ordinal": device.ordinal,
                "model": device.model,
                "provides": [*device.provides],
            }
            gpus.append(facts | {"driver": cuda.get("cuDriverGetVersion")})
    except DeviceError as error:
        has_none = any(sign in str(error) for sign in ("no usable", "NO_DEVICE", "STUB_LIBRARY"))
        return Product({"gpus": [], "trouble": None if has_none else str(error)})
    return Product({"gpus": gpus, "trouble": None})


class Buffer:
    """Starts out poisoned: with NaN if it holds floats, so that a stray read shows as well."""

    def __init__(
        self, device: Device, dtype: DType, shape: tuple[int, ...], content: Array | None, skew: int
    ) -> None:
        self._gpu = device if isinstance(device, Gpu) else None
        self._fill = 0xFF if dtype.is_float else 0xA5
        size = math.prod(shape) * dtype.size
        self._bytes = np.full(size + 2 * _RED_ZONE + 2 * MAX_ALIGNMENT, self._fill, np.uint8)
        self._host = self._base = self._bytes.ctypes.data
        if self._gpu:
            with self._gpu.current() as cuda:
                self._base = cuda.get("cuMemAlloc_v2", self._bytes.size)
        self._start = _RED_ZONE + -self._base % MAX_ALIGNMENT + skew
        self._stop = self._start + size
        element = numpy_dtype(dtype.name)
        self.poison = self._bytes[: dtype.size].copy().view(element)
        self.array = self._bytes[self._start : self._stop].view(element).reshape(shape)
        self.tensor = Tensor(self._base + self._start, dtype.name, shape, device)
        if content is not None:
            self.array[...] = content
        if self._gpu:
            with self._gpu.current() as cuda:
                cuda.call("cuMemcpyHtoD_v2", self._base, self._host, self._bytes.size)

    def collect(self) -> None:
        """Waits for the kernel, and brings what it left into `array`."""
        if self._gpu:
            with self._gpu.current() as cuda:
                cuda.call("cuCtxSynchronize")
                cuda.call("cuMemcpyDtoH_v2", self._host, self._base, self._bytes.size)
                cuda.call("cuMemFree_v2", self._base)

    def stray_write(self) -> str | None:
        before, after = self._bytes[: self._start][::-1], self._bytes[self._stop :]
        for zone, where in ((after, "past the end of"), (before, "before the start of")):
            if (touched := zone != self._fill).any():
                return f"{int(np.argmax(touched)) // self.array.itemsize + 1} element(s) {where}"
        return None
