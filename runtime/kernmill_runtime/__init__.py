"""Loads a kernmill bundle and calls its kernels, with no compiler present."""

from .errors import (
    ArgumentTypeError,
    ArgumentValueError,
    BundleError,
    DeviceError,
    KernmillError,
    MissError,
    NoGradientError,
    UnknownKernelError,
)
from .kernel import Explanation, Kernel
from .library import Library, load, serve

__all__ = [
    "ArgumentTypeError",
    "ArgumentValueError",
    "BundleError",
    "DeviceError",
    "Explanation",
    "Kernel",
    "KernmillError",
    "Library",
    "MissError",
    "NoGradientError",
    "UnknownKernelError",
    "load",
    "serve",
]
