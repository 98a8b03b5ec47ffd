"""Checks that a code object of many kernels holds the very kernels that were verified apart."""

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
            twin = whole.kernel(name)
            is_same = (kernel.registers, kernel.metadata) == (twin.registers, twin.metadata)
            if not is_same or _instructions(part, kernel) != _instructions(whole, twin):
                raise BuildError(f"{name} came out otherwise among the others than it did alone")
