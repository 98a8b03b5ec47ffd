"""The C extension, where it was built and is wanted. All works without it, through ctypes."""

import importlib
import os
from typing import Any

_INTERFACE = 1  # as in native/module.c


def _load() -> Any:
    if os.environ.get("KERNMILL_NO_EXTENSION", "0") not in ("", "0"):
        return None
    try:
        module = importlib.import_module("._replay", __package__)
    except ImportError:
        return None
    return module if module.INTERFACE == _INTERFACE else None


extension: Any = _load()
