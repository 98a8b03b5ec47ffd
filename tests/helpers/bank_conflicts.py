"""The LDS cycles of a generated kernel, from its text and in the emulator's model of the banks.

Its LDS addresses depend only on the thread's number. So this follows their arithmetic once through
the code, which takes a few milliseconds and needs neither an assembler nor tensors.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernmill.emulator.lds import READ, WRITTEN
from kernmill.emulator.lds_cycles import LdsCycles
from kernmill.misa.generator.main_loop import AFTER_THE_LOOP

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "v_mov_b32": lambda a: a,
    "v_add_u32": np.add,
    "v_sub_u32": np.subtract,
    "v_mul_u32_u24": np.multiply,
    "v_min_u32": np.minimum,
    "v_and_b32": np.bitwise_and,
    "v_xor_b32": np.bitwise_xor,
    "v_lshlrev_b32": lambda shift, a: a << shift,
    "v_lshrrev_b32": lambda shift, a: a >> shift,
    "v_lshl_add_u32": lambda a, shift, b: (a << shift) + b,
    "v_bfe_u32": lambda a, start, width: a >> start & (1 << width) - 1,
}
_INSTRUCTION = re.compile(r"(?m)^ +((?:v|ds)_\w+) ((?:\S+, )*\S+)(?: offset:(\d+))?")
_ACCESS = re.compile(r"ds_(read|write)_b(\d+)")


class KernelCycles(NamedTuple):
    """Summed over the waves of one workgroup."""

    loop: LdsCycles  # of one iteration
    epilogue: LdsCycles

    @property
    def worst_read(self) -> int:
        return max(part.reads.worst for part in self)

    @property
    def worst_write(self) -> int:
        return max(part.writes.worst for part in self)


def kernel_cycles(code: str, threads: int, lanes: int = 64) -> KernelCycles:
    known: dict[str, Any] = {"v[v_thread]": np.arange(threads).reshape(-1, lanes)}
    active = np.ones((threads // lanes, lanes), bool)
    counted = KernelCycles(LdsCycles(), LdsCycles())
    parts = re.split(rf"(?m)^\.L{AFTER_THE_LOOP}_\w+:", code)
    for cycles, part in zip(counted, parts, strict=True):
        for name, listed, offset in _INSTRUCTION.findall(part):
            first, *others = listed.split(", ")
            if access := _ACCESS.match(name):
                kind, register = (READ, others[0]) if access[1] == "read" else (WRITTEN, first)
                addresses = np.broadcast_to(known[register] + int(offset or 0), active.shape)
                cycles.count(addresses.astype(np.uint32), active, int(access[2]) // 8, kind)
                continue
            operation = _OPERATIONS.get(name.replace("_nc_", "_"))
            values = [int(each) if each.isdecimal() else known.get(each) for each in others]
            if operation and all(value is not None for value in values):
                known[first] = operation(*values)
            else:
                known.pop(first, None)
    return counted
