"""Maps the lines of a source to the basic blocks of its traced library."""

import bisect
import collections
import itertools
import os
import re
import struct
from collections.abc import Mapping
from typing import Any

from ...emulator.lines import line_rows
from ...util.elf import open_elf

_BLOCK_SLOTS = 1 << 20  # as in tracing.py
_BL = 0x94000000  # AArch64's call, with a 26-bit offset in words
_CALL = b"\xe8"  # x86's call, which a 32-bit offset follows


def _call_sites(elf: Any, function: int) -> list[int]:
    """The return address of each direct call of the function."""
    text = elf.get_section_by_name(".text")
    code, start = text.data(), text["sh_addr"]
    if elf["e_machine"] == "EM_AARCH64":
        words = zip(itertools.count(start, 4), struct.unpack_from(f"<{len(code) // 4}I", code))
        return [at + 4 for at, word in words if word == _BL | (function - at) // 4 % (1 << 26)]
    ends = (call.start() + 5 for call in re.finditer(_CALL, code))
    return [
        start + end
        for end in ends
        if int.from_bytes(code[end - 4 : end], "little", signed=True) == function - start - end
    ]


def blocks_by_line(content: bytes, lines: Mapping[str, int]) -> dict[int, list[int]]:
    """`lines` has a position for each "file:line". Returns the slots of the blocks at each
    position, or nothing if the library lacks its symbols or its line table."""
    elf: Any = open_elf(content)
    table = elf.get_section_by_name(".symtab")
    symbols = table.iter_symbols() if table else ()
    functions = {s.name: s["st_value"] for s in symbols if s["st_info"]["type"] == "STT_FUNC"}
    callback = functions.get("__sanitizer_cov_trace_pc")
    if not (sites := _call_sites(elf, callback) if callback else []):
        return {}
    slots = [(site - functions["kernmill_entry_trace"]) % _BLOCK_SLOTS for site in sites]
    # A block starts with its call of the callback. Only a function's prologue precedes that.
    call_bytes = 4 if elf["e_machine"] == "EM_AARCH64" else 5
    starts = sorted({*functions.values(), *(site - call_bytes for site in sites)})
    blocks: dict[int, set[int]] = collections.defaultdict(set)
    first = None  # the address at which the current run of instructions starts
    for address, place in line_rows(content):
        first = None if place is None else address if first is None else first
        # A function that the linker has removed starts at 0.
        if first and place and (position := lines.get(os.path.normpath(place))) is not None:
            start = starts[bisect.bisect_right(starts, address) - 1]
            block = bisect.bisect_right(sites, start)
            blocks[position].update(slots[block : block + 1])
    return {position: sorted(slots) for position, slots in blocks.items()}
