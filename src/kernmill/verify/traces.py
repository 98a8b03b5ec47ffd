"""Runs the traced copy of a C library, and maps the blocks that it ran to lines of its source.

`backends/c/tracing.py` writes the records.
"""

import bisect
import collections
import ctypes
import mmap
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..emulator.lines import line_rows
from ..util.elf import open_elf
from .child_process import run_in_child

_BLOCK_SLOTS = 1 << 20
_RECORDS = np.dtype(
    [("steps", "i8"), ("blocks", "u1", _BLOCK_SLOTS), ("sites", "f8", (1 << 12, 2))]
)
_CPU_SECONDS = 10

LineIndex = Mapping[str, int]  # each "file:line" of the project's code, with its position


class UntraceableError(Exception):
    """Coverage cannot be measured with this library."""


class Trace(NamedTuple):
    blocks: set[int]
    gaps: dict[int, float]  # for each comparison, the least difference between its operands
    steps: int
    has_crashed: bool


def _call_sites(elf: Any, function: int) -> list[int]:
    """The return address of each direct call of the function."""
    text = elf.get_section_by_name(".text")
    code, start = text.data(), text["sh_addr"]
    if elf["e_machine"] == "EM_AARCH64":
        words = np.frombuffer(code, "<u4", len(code) // 4)
        addresses = start + 4 * np.arange(words.size)
        is_call = words == 0x94000000 | (function - addresses) // 4 % (1 << 26)  # bl
        return [int(address) + 4 for address in addresses[is_call]]
    ends = np.flatnonzero(np.frombuffer(code, np.uint8) == 0xE8) + 5  # call, with a 32-bit offset
    return [
        start + end
        for end in ends.tolist()
        if int.from_bytes(code[end - 4 : end], "little", signed=True) == function - start - end
    ]


class TracedLibrary:
    def __init__(self, path: str, content: bytes, lines: LineIndex) -> None:
        self._path = os.path.abspath(path)
        elf: Any = open_elf(content)
        table = elf.get_section_by_name(".symtab")
        symbols = table.iter_symbols() if table else ()
        functions = {s.name: s["st_value"] for s in symbols if s["st_info"]["type"] == "STT_FUNC"}
        callback = functions.get("__sanitizer_cov_trace_pc")
        if not (sites := _call_sites(elf, callback) if callback else []):
            raise UntraceableError("the library has no symbols")
        slots = [(site - functions["kernmill_entry_trace"]) % _BLOCK_SLOTS for site in sites]
        # A block starts with its call of the callback. Only a function's prologue precedes that.
        call_bytes = 4 if elf["e_machine"] == "EM_AARCH64" else 5
        starts = sorted({*functions.values(), *(site - call_bytes for site in sites)})
        self.blocks_by_line: dict[int, set[int]] = collections.defaultdict(set)
        for address, place in line_rows(content):
            if place and (position := lines.get(os.path.normpath(place))) is not None:
                start = starts[bisect.bisect_right(starts, address) - 1]
                block = bisect.bisect_right(sites, start)
                self.blocks_by_line[position].update(slots[block : block + 1])
        if not self.blocks_by_line:
            raise UntraceableError("the library has no line table")

    def trace(self, call: Callable[[], object], steps: int) -> Trace:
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
        return Trace(
            blocks, {site: float(gaps[site]) for site in sites}, steps - left, status < 0 <= left
        )
