"""Checks that a combined code object holds the same kernels that were verified one by one."""

from collections.abc import Iterable

from ...emulator.code_object import CodeObject, KernelCode
from ...errors import BuildError

_END = bytes.fromhex("000081bf")  # s_endpgm, of which a generated kernel has one


def _instructions(code: CodeObject, kernel: KernelCode) -> bytes:
    (segment,) = (s for s in code.segments if 0 <= kernel.address - s.address < s.size)
    start = kernel.address - segment.address
    return segment.content[start : segment.content.index(_END, start)]


def check_same_kernels(combined: bytes, parts: Iterable[bytes]) -> None:
    whole = CodeObject(combined)
    for part in map(CodeObject, parts):
        for name, kernel in part.kernels.items():
            merged = whole.kernel(name)
            is_same = (kernel.registers, kernel.metadata) == (merged.registers, merged.metadata)
            if not is_same or _instructions(part, kernel) != _instructions(whole, merged):
                raise BuildError(f"{name} differs between the combined code object and its own")
