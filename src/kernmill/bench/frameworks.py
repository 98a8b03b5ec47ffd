"""The arrays of each framework that a peer may use.

On a GPU, torch and CuPy queue their work on the default stream, where the timer's events are.
"""

import abc
import importlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from kernmill_runtime.dtypes import DTYPES
from kernmill_runtime.expressions import MAX_ALIGNMENT

from ..timing.cpu import staggered_copy
from ..verify.data import Array


class Unavailable(Exception):
    """This machine cannot time a call, through no fault of the project."""


class Framework(abc.ABC):
    name: str

    def __init__(self, gpu: int | None) -> None:
        try:
            self.module: Any = importlib.import_module(self.name)
        except (ImportError, OSError) as error:
            is_absent = isinstance(error, ModuleNotFoundError) and error.name == self.name
            problem = "is not installed" if is_absent else f"does not load: {error}"
            raise Unavailable(f"{self.name} {problem}") from None
        self._rng = np.random.default_rng(0)

    def require(self, dtypes: Iterable[str]) -> None:
        if lacking := [dtype for dtype in dtypes if not self._has(dtype)]:
            raise Unavailable(f"{self.name} has no {lacking[0]}")

    def _has(self, dtype: str) -> bool:
        return dtype == "bool" or hasattr(np, dtype)

    @abc.abstractmethod
    def copy_in(self, array: Array, alignment: int) -> Any:
        """`alignment` applies on a CPU. On a GPU, the framework's allocator decides."""

    @abc.abstractmethod
    def copy_out(self, array: Any) -> Array: ...

    def empty_like(self, array: Any) -> Any:
        return self.module.empty_like(array)


class NumPy(Framework):
    name = "numpy"

    def copy_in(self, array: Array, alignment: int) -> Array:
        return staggered_copy(array, alignment, self._rng)

    def copy_out(self, array: Any) -> Array:
        return np.array(array)

    def empty_like(self, array: Any) -> Array:
        memory = np.empty(array.nbytes + MAX_ALIGNMENT, np.uint8)
        return np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % MAX_ALIGNMENT)


class Torch(Framework):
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

    def copy_in(self, array: Array, alignment: int) -> Any:
        """Goes through bytes, since torch takes no bfloat16 or float8 from NumPy."""
        copy = staggered_copy(array, alignment, self._rng)
        raw = self.module.from_numpy(copy.reshape(-1).view(np.uint8)).to(self._device)
        return raw.view(getattr(self.module, array.dtype.name)).reshape(array.shape)

    def copy_out(self, array: Any) -> Array:
        tensor = self.module.as_tensor(array).detach().cpu()
        is_narrow = tensor.is_floating_point() and tensor.element_size() < DTYPES["float32"].size
        return np.array((tensor.float() if is_narrow else tensor).numpy())


class CuPy(Framework):
    name = "cupy"

    def __init__(self, gpu: int | None) -> None:
        super().__init__(gpu)
        try:
            self.module.cuda.Device(gpu).use()
        except RuntimeError as error:
            raise Unavailable(f"cupy cannot use this GPU: {error}") from None

    def copy_in(self, array: Array, alignment: int) -> Any:
        return self.module.array(array)

    def copy_out(self, array: Any) -> Array:
        return np.array(self.module.asnumpy(array))


FRAMEWORKS: dict[str, type[Framework]] = {"numpy": NumPy, "torch": Torch, "cupy": CuPy}


def open_gpu_framework(gpu: int, dtypes: Iterable[str]) -> Framework:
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
