"""The kinds of array that kernels take. A framework is touched only once its array is seen."""

import functools
import numbers
import sys
from typing import Any

from ..device import Tensor
from ..errors import ArgumentTypeError
from ..forks import import_module
from .kind import ArrayKind, View, numpy_dtype

__all__ = ["ArrayKind", "View", "default_kind", "kind_of", "numpy_dtype"]

# The framework, its class of arrays, and the module here whose `Kind` serves them.
_KNOWN = (
    ("numpy", "ndarray", "of_numpy"),
    ("torch", "Tensor", "of_torch"),
    ("cupy", "ndarray", "of_cupy"),
)


@functools.cache
def _kind_in(module: str) -> ArrayKind:
    kind: ArrayKind = import_module(f".{module}", __name__).Kind()
    return kind


@functools.lru_cache(maxsize=256)
def _kind_of_type(array_type: type) -> ArrayKind:
    if array_type is Tensor:
        return _kind_in("bare")
    if issubclass(array_type, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise ArgumentTypeError("has a mask, which a kernel would ignore; pass .filled() or .data")
    for framework, name, module in _KNOWN:
        if issubclass(array_type, getattr(sys.modules.get(framework), name, ())):
            return _kind_in(module)
    if array_type.__module__.partition(".")[0] in ("jax", "jaxlib"):
        return _kind_in("of_jax")
    if hasattr(array_type, "__dlpack__"):
        return _kind_in("of_dlpack")
    raise ArgumentTypeError(
        "must be a NumPy, torch or CuPy array, or another with __dlpack__, "
        f"not {'the scalar ' * issubclass(array_type, numbers.Number)}{array_type.__name__}"
    )


def kind_of(array: Any) -> ArrayKind:
    return _kind_of_type(array.__class__)


def default_kind() -> ArrayKind:
    """The kind of the outputs of a call that passes no array."""
    return _kind_in("of_numpy")
