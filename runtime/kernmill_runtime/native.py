"""The C extension, where it was built and is wanted. All works without it, through ctypes."""

import importlib
import os
import sys
from typing import Any

_INTERFACE = 3  # as in native/module.c


def has_stable_abi() -> bool:
    """A free-threaded Python, and one that traces references, lay their objects out differently.
    They import an abi3 module all the same, and then crash in it."""
    return "t" not in sys.abiflags and not hasattr(sys, "getobjects")


def _load() -> Any:
    if os.environ.get("KERNMILL_NO_EXTENSION", "0") not in ("", "0") or not has_stable_abi():
        return None
    try:
        module = importlib.import_module("._native", __package__)
    except ImportError:
        return None
    return module if module.INTERFACE == _INTERFACE else None


extension: Any = _load()
