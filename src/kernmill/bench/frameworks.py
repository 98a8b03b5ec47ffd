"""Each framework's own arrays, and on a GPU its events."""

import abc
import importlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from kernmill_runtime.dtypes import DTYPES
from kernmill_runtime.expressions import MAX_ALIGNMENT

from ..verify.data import Array


class Unavailable(Exception):
    """This machine cannot time it, and the project is not at fault."""


def is_numpys_own(dtype: str) -> bool:
    return dtype == "bool" or hasattr(np, dtype)


class Framework(abc.ABC):
    name: str

    def __init__(self, gpu: int | None) -> None:
        try:
            self.module: Any = importlib.import_module(self.name)
        except (ImportError, OSError) as error:
            is_absent = isinstance(error, ModuleNotFoundError) and error.name == self.name
            fate = "is not installed" if is_absent else f"does not load: {error}"
            raise Unavailable(f"{self.name} {fate}") from None

    def require(self, dtypes: Iterable[str]) -> None:
        if lacking := [dtype for dtype in dtypes if not self._has(dtype)]:
            raise Unavailable(f"{self.name} has no {lacking[0]}")

    def _has(self, dtype: str) -> bool:
        return is_numpys_own(dtype)

    @abc.abstractmethod
    def copy_in(self, array: Array) -> Any: ...

    @abc.abstractmethod
    def copy_out(self, array: Any) -> Array: ...

    @abc.abstractmethod
    def empty_like(self, array: Any) -> Any: ...

    def assign(self, array: Any, source: Any) -> None:
        array[...] = source


class GpuFramework(Framework):
    """All work and events go to the default stream, which torch and CuPy share."""

    @abc.abstractmethod
    def event(self) -> Any:
        """It has `record` and `synchronize`."""

    @abc.abstractmethod
    def has_passed(self, event: Any) -> bool: ...

    @abc.abstractmethod
    def seconds_between(self, start: Any, end: Any) -> float: ...

    @abc.abstractmethod
    def zeros(self, floats: int) -> Any: ...


class NumPy(Framework):
    name = "numpy"

    def copy_in(self, array: Array) -> Array:
        """Aligned, or the allocator's luck would decide the variant and its time."""
        copy = self.empty_like(array)
        copy[...] = array
        return copy

    def copy_out(self, array: Any) -> Array:
        return np.array(array)

    def empty_like(self, array: Any) -> Array:
        memory = np.empty(array.nbytes + MAX_ALIGNMENT, np.uint8)
        return np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % MAX_ALIGNMENT)


class Torch(GpuFramework):
    name = "torch"

    def __init__(self, gpu: int | None) -> None:
        super().__init__(gpu)
        self._device = "cpu" if gpu is None else f"cuda:{gpu}"
        if gpu is not None:
            if self.module.version.cuda is None or not self.module.cuda.is_available():
                raise Unavailable(f"torch {self.module.__version__} cannot use this GPU")
            self.module.cuda.set_device(gpu)

    def _has(self, dtype: str) -> bool:
        return hasattr(self.module, dtype)

    def copy_in(self, array: Array) -> Any:
        """As bytes, since torch takes no bfloat16 or float8 from NumPy."""
        raw = self.module.from_numpy(array.reshape(-1).view(np.uint8)).to(self._device, copy=True)
        return raw.view(getattr(self.module, array.dtype.name)).reshape(array.shape)

    def copy_out(self, array: Any) -> Array:
        tensor = self.module.as_tensor(array).detach().cpu()
        is_narrow = tensor.is_floating_point() and tensor.element_size() < DTYPES["float32"].size
        return np.array((tensor.float() if is_narrow else tensor).numpy())

    def empty_like(self, array: Any) -> Any:
        return self.module.empty_like(array)

    def assign(self, array: Any, source: Any) -> None:
        array.copy_(source)

    def event(self) -> Any:
        return self.module.cuda.Event(enable_timing=True)

    def has_passed(self, event: Any) -> bool:
        return bool(event.query())

    def seconds_between(self, start: Any, end: Any) -> float:
        return float(start.elapsed_time(end)) / 1e3

    def zeros(self, floats: int) -> Any:
        return self.module.zeros(floats, dtype=self.module.float32, device=self._device)


class CuPy(GpuFramework):
    name = "cupy"

    def __init__(self, gpu: int | None) -> None:
        super().__init__(gpu)
        try:
            self.module.cuda.Device(gpu).use()
        except RuntimeError as error:
            raise Unavailable(f"cupy cannot use this GPU: {error}") from None

    def copy_in(self, array: Array) -> Any:
        return self.module.array(array)

    def copy_out(self, array: Any) -> Array:
        return np.array(self.module.asnumpy(array))

    def empty_like(self, array: Any) -> Any:
        return self.module.empty_like(array)

    def event(self) -> Any:
        return self.module.cuda.Event()

    def has_passed(self, event: Any) -> bool:
        return bool(event.done)

    def seconds_between(self, start: Any, end: Any) -> float:
        return float(self.module.cuda.get_elapsed_time(start, end)) / 1e3

    def zeros(self, floats: int) -> Any:
        return self.module.zeros(floats, np.float32)


FRAMEWORKS: dict[str, type[Framework]] = {"numpy": NumPy, "torch": Torch, "cupy": CuPy}


def open_gpu_framework(gpu: int, dtypes: Iterable[str]) -> GpuFramework:
    reasons = []
    for kind in (Torch, CuPy):
        try:
            framework = kind(gpu)
            framework.require(dtypes)
        except Unavailable as error:
            reasons.append(str(error))
        else:
            return framework
    raise Unavailable(f"arrays on a GPU need torch or CuPy, but {' and '.join(reasons)}")
