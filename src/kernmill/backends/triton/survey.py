"""Asks the installed Triton what it can build for, in a worker."""

import triton
from triton.backends import backends

from ...execute.action import Job, Product


def examine(job: Job) -> Product:
    troubles = {
        kind: f"this Triton was built without its {kind} backend"
        for kind in ("nvidia", "amd")
        if kind not in backends
    }
    try:
        triton.knobs.nvidia.ptxas  # noqa: B018 (reading it looks for the program, and runs it)
    except RuntimeError as error:
        troubles.setdefault("nvidia", str(error))
    return Product({"version": triton.__version__, "troubles": troubles})
