"""A code object in memory. Each instruction is decoded when a wave first reaches it."""

import struct
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from .architectures import ARCHITECTURES
from .code_object import CodeObject, KernelCode
from .decoding import MAX_BYTES, decode
from .errors import CodeObjectError, KernelFaultError, UnsupportedError
from .instruction import Instruction, Step
from .memory import Array, Region
from .operands import A0, SCALAR_REGISTERS, SCALAR_ROWS, V0, VCC, first_register

_PAGE = 4096
_MAX_IMAGE_BYTES = 1 << 30
_FILE_ENDS = (SCALAR_REGISTERS, SCALAR_ROWS, V0, A0, A0 + 256)
_ABSOLUTE, _RELATIVE = 3, 13  # relocations of 64 bits


def aligned_zeros(size: int) -> Array:
    memory = np.zeros(size + _PAGE, np.uint8)
    return memory[-memory.ctypes.data % _PAGE :][:size]


def _span(first: int, count: int) -> int:
    return (1 << count) - 1 << first


def _check_registers(instruction: Instruction, kernel: KernelCode) -> None:
    counts = kernel.registers
    files = (
        (0, counts.scalar, VCC, "scalar"),
        (V0, counts.vector, 256, "vector"),
        (A0, counts.accumulation, 288, "accumulation"),
    )
    used = instruction.reads | instruction.writes
    for first, declared, most, kind in files:
        if beyond := used & _span(first, most) & ~_span(first, declared):
            cause = f"the kernel declares {declared} {kind} registers"
            raise KernelFaultError(f"uses {first_register(beyond)}, but {cause}")
    for each in filter(None, (*instruction.results, *instruction.sources, *instruction.address)):
        end = next(end for end in _FILE_ENDS if each.code < end)
        if each.is_register and each.code + each.words > end:
            raise KernelFaultError(f"uses {each}, which runs past the last register")


def _load(code: CodeObject) -> Array:
    size = max((each.address + each.size for each in code.segments), default=0)
    if size > _MAX_IMAGE_BYTES:
        raise CodeObjectError(f"the code object takes {size:,} bytes in memory")
    image = aligned_zeros(size)
    for each in code.segments:
        image.data[each.address : each.address + len(each.content)] = each.content
    for offset, kind, symbol, is_defined, value in code.relocations:
        if kind not in (_ABSOLUTE, _RELATIVE) or (kind == _ABSOLUTE and not is_defined):
            raise CodeObjectError(f"the code object needs {symbol or 'a relocation'}")
        struct.pack_into("<Q", image.data, offset, image.ctypes.data + value)
    return image


class Program:
    def __init__(self, content: bytes, waived_hazards: Iterable[str] = ()) -> None:
        """`waived_hazards` names the rules in `hazards.RULES` that its kernels may break."""
        self.code, self.waived_hazards = CodeObject(content), frozenset(waived_hazards)
        if not self.code.architecture:
            raise CodeObjectError(f"the emulator runs only {', '.join(ARCHITECTURES)}")
        try:
            self._image = _load(self.code)
        except (ValueError, IndexError, OverflowError, struct.error):
            raise CodeObjectError("cannot load the code object: it is damaged") from None
        self.address = self._image.ctypes.data
        # For each kernel, the instructions that have been decoded, by their offset in the image.
        self.steps: dict[str, dict[int, tuple[Instruction, Step]]] = defaultdict(dict)

    @property
    def regions(self) -> list[Region]:
        """The code object's own constants and variables."""
        return [
            Region("the code object's data", self.address + start, size, is_writable)
            for start, size, _, is_writable in self.code.segments
        ]

    def _is_code(self, offset: int) -> bool:
        return offset % 4 == 0 and any(offset in each for each in self.code.code_ranges)

    def decode(self, offset: int, kernel: KernelCode) -> Instruction:
        if not self._is_code(offset):
            raise KernelFaultError("leads outside the code; an s_endpgm may be missing")
        code = self._image[offset : offset + MAX_BYTES].tobytes()
        return decode(code, self.code.architecture, kernel.descriptor.lanes)

    def unknown_instructions(self, name: str) -> list[str]:
        """The unsupported instructions that a kernel's branches can reach. Calls are not followed,
        so an instruction in a called function is found only when it runs."""
        kernel = self.code.kernel(name)
        unseen, seen, unknown = [kernel.address], set(), []
        while unseen:
            if (offset := unseen.pop()) in seen or not self._is_code(offset):
                continue
            seen.add(offset)
            found = self.decode(offset, kernel)
            if not found.operation:
                unknown.append(found.name)
            elif "branch" in found.name:
                unseen.append(offset + 4 + 4 * found.modifiers["immediate"])
            if found.name not in ("s_endpgm", "s_branch", "s_setpc_b64"):
                unseen.append(offset + found.size)
        return list(dict.fromkeys(unknown))

    def prepare(self, instruction: Instruction, kernel: KernelCode) -> Step:
        if not instruction.operation:
            raise UnsupportedError("is an instruction that the emulator does not know")
        _check_registers(instruction, kernel)
        return instruction.operation.build(instruction)
