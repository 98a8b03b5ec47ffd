"""The part of capture that runs inside the program, whose Python may have only Triton and torch."""

import sys
from typing import Any

_OLDEST_TRITON = (3, 6)


def start(settings: Any) -> None:
    """Called in each process of the program, once that has imported Triton."""
    version = sys.modules["triton"].__version__
    try:
        if tuple(map(int, version.split(".")[:2])) < _OLDEST_TRITON:
            raise ImportError(f"it has Triton {version}, and capture needs 3.6 or later")
        from .hook import install
    except ImportError as error:
        print(f"kernmill capture: this process is not captured: {error}", file=sys.stderr)
    else:
        install(settings)
