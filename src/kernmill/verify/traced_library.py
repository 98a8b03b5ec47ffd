"""Runs the traced copy of a C library, and reads what it recorded.

`backends/c/tracing.py` writes the records.
"""

import ctypes
import mmap
import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .child_process import run_in_child

_BLOCK_SLOTS = 1 << 20
_RECORDS = np.dtype(
    [("steps", "i8"), ("blocks", "u1", _BLOCK_SLOTS), ("sites", "f8", (1 << 12, 2))]
)
_CPU_SECONDS = 10


class UntraceableError(Exception):
    """Coverage cannot be measured with this library."""


class CallTrace(NamedTuple):
    blocks: set[int]
    gaps: dict[int, float]  # for each comparison, the least difference between its operands
    steps: int
    has_crashed: bool


class TracedLibrary:
    def __init__(self, path: str, blocks: Mapping[int, Sequence[int]]) -> None:
        self._path = os.path.abspath(path)
        self.blocks_by_line = {position: set(slots) for position, slots in blocks.items()}

    def trace(self, call: Callable[[], object], steps: int) -> CallTrace:
        """Makes the call in a child process, which ends after it has run `steps` blocks."""
        records = np.frombuffer(mmap.mmap(-1, _RECORDS.itemsize), _RECORDS)[0]
        records["steps"] = steps
        address = ctypes.c_void_p(records["blocks"].ctypes.data - 8)

        def traced_call() -> None:
            ctypes.CDLL(self._path).kernmill_entry_trace(address)
            call()

        status, left = run_in_child(traced_call, _CPU_SECONDS), int(records["steps"])
        gaps, is_seen = records["sites"].T
        sites = np.flatnonzero((is_seen != 0) & np.isfinite(gaps)).tolist()
        slots = {slot for blocks in self.blocks_by_line.values() for slot in blocks}
        blocks = {slot for slot in slots if records["blocks"][slot]}
        return CallTrace(
            blocks, {site: float(gaps[site]) for site in sites}, steps - left, status < 0 <= left
        )
