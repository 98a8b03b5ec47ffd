"""Calls a reference that is written in torch, with the arrays that a NumPy reference would get.

Such code often asks for float32, as in `x.float()`, where it means "precise enough". Floats stay in
float64 there, since a rounding to float32 would hide the small changes that measure the tolerance.
Only the worker that runs such a reference imports this module.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kernmill_runtime.arrays import numpy_dtype

from .data import Array

_WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}
_DIVISORS = {"div": 1, "floor_divide": 1, "reciprocal": 0, "rsqrt": 0, "log": 0}  # by position
_BITS = {1: "uint8", 2: "int16"}  # for the floats that NumPy has only from ml_dtypes


def to_tensor(array: Array) -> Any:
    """Shares the array's memory where torch can."""
    array = np.asarray(array)
    if min(array.strides, default=0) < 0 or not array.flags.writeable:
        array = array.copy()
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(array)
    bits = torch.from_numpy(array.view(_BITS[array.itemsize]))
    return bits.view(getattr(torch, array.dtype.name))


def to_array(tensor: Any) -> Array:
    if tensor.is_floating_point() and tensor.itemsize < 4 and tensor.dtype != torch.float16:
        bits = tensor.detach().view(getattr(torch, _BITS[tensor.itemsize]))
        return np.asarray(bits.numpy().view(numpy_dtype(str(tensor.dtype).removeprefix("torch."))))
    return np.asarray(tensor.numpy(force=True))


def _divides_by_zero(operation: Any, arguments: Any) -> bool:
    place = _DIVISORS.get(operation.overloadpacket.__name__.removesuffix("_"))
    return place is not None and not torch.as_tensor(arguments[place]).all()


class Float64Mode(TorchDispatchMode):  # type: ignore[misc, unused-ignore]
    """Runs in float64 each operation that would run in float32, also those of autograd."""

    widens = True

    def __init__(self) -> None:
        super().__init__()
        self._refuses_zero = np.geterr()["divide"] == "raise"  # as a NumPy reference would

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes seconds

    def _widened(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(_WIDER[value.dtype]) if value.dtype in _WIDER else value
        if isinstance(value, torch.dtype):
            return _WIDER.get(value, value)
        return [self._widened(each) for each in value] if isinstance(value, list) else value

    def __torch_dispatch__(
        self, operation: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if self._refuses_zero and _divides_by_zero(operation, arguments):
            raise ZeroDivisionError("it divides by zero")
        if not self.widens:
            return self.run(operation, arguments, keywords)
        if operation is torch.ops.aten.view.dtype:  # code that reads a float's bits means float32
            tensor, dtype = arguments
            is_bits = tensor.dtype == torch.float64 and dtype.itemsize == 4
            return self._widened(operation(tensor.float() if is_bits else tensor, dtype))
        # A table that the file made when it was imported must not be replaced while it is written.
        kept = 1 if operation._schema.is_mutable else 0
        arguments = [*arguments[:kept], *map(self._widened, arguments[kept:])]
        return self.run(operation, arguments, {k: self._widened(v) for k, v in keywords.items()})

    def run(self, operation: Any, arguments: Any, keywords: Mapping[str, Any]) -> Any:
        return operation(*arguments, **keywords)

    def running(self) -> contextlib.AbstractContextManager[Any]:
        return self

    def note_results(self, results: Any) -> None:
        """Gets what the reference returns."""


@contextlib.contextmanager
def default_dtype(dtype: Any = torch.float64) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def _as_arrays(value: Any) -> Any:
    if isinstance(value, tuple | list):  # also torch's named tuples, as from `topk`
        return (list if isinstance(value, list) else tuple)(map(_as_arrays, value))
    if isinstance(value, dict):
        return {name: _as_arrays(each) for name, each in value.items()}
    if not isinstance(value, torch.Tensor):
        return value
    return to_array(value.detach().double() if value.is_floating_point() else value)


def call_with_tensors(
    function: Callable[..., Any], arguments: Mapping[str, Any], mode: Float64Mode
) -> Any:
    """Takes and returns NumPy arrays. Inputs in float32 ask how the reference does in float32."""
    arrays = {n: each for n, each in arguments.items() if isinstance(each, np.ndarray)}
    tensors = {name: to_tensor(array) for name, array in arrays.items()}
    mode.widens = all(tensor.dtype != torch.float32 for tensor in tensors.values())
    dtype = torch.float64 if mode.widens else torch.float32
    with default_dtype(dtype), torch.enable_grad(), mode.running():
        returned = function(**{**arguments, **tensors})
    mode.note_results(returned)
    return _as_arrays(returned)
