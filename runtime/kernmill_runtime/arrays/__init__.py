"""The kinds of array that kernels take. A framework's module is loaded when first needed."""

import functools
import numbers
import sys
from typing import Any

from ..device import BareTensor
from ..errors import ArgumentTypeError
from ..forks import import_module
from .kind import ArrayKind, View, numpy_dtype

__all__ = ["ArrayKind", "View", "default_kind", "kind_of", "numpy_dtype"]

# The framework, its array class, and the ArrayKind that serves it.
_KNOWN = (
    ("numpy", "ndarray", "of_numpy.NumpyKind"),
    ("torch", "Tensor", "of_torch.TorchKind"),
    ("cupy", "ndarray", "of_cupy.CupyKind"),
)


@functools.cache
def _load_kind(path: str) -> ArrayKind:
    module, name = path.split(".")
    kind: ArrayKind = getattr(import_module(f".{module}", __name__), name)()
    return kind


@functools.lru_cache(maxsize=256)
def _kind_of_type(array_type: type) -> ArrayKind:
    if array_type is BareTensor:
        return _load_kind("bare.BareTensorKind")
    if issubclass(array_type, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise ArgumentTypeError("has a mask, which a kernel would ignore; pass .filled() or .data")
    for framework, name, path in _KNOWN:
        if issubclass(array_type, getattr(sys.modules.get(framework), name, ())):
            return _load_kind(path)
    if array_type.__module__.partition(".")[0] in ("jax", "jaxlib"):
        return _load_kind("of_jax.JaxKind")
    if hasattr(array_type, "__dlpack__"):
        return _load_kind("of_dlpack.DlpackKind")
    article = "the scalar " if issubclass(array_type, numbers.Number) else ""
    raise ArgumentTypeError(
        "must be a NumPy, torch or CuPy array, or another with __dlpack__, "
        f"not {article}{array_type.__name__}"
    )


def kind_of(array: Any) -> ArrayKind:
    return _kind_of_type(array.__class__)


def default_kind() -> ArrayKind:
    """The kind of the outputs of a call that passes no array."""
    return _load_kind("of_numpy.NumpyKind")
