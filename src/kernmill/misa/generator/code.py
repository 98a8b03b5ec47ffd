"""Collects a kernel's instructions, named registers and arguments while it is generated."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .gpus import Gpu

VECTOR, SCALAR, ACCUMULATOR = "v", "s", "a"

# The hardware unit that executes an instruction.
SALU, VALU, MATRIX, TRANSFER, SMEM, LDS, LOAD, STORE, BARRIER, NOTHING = range(10)
_UNITS = (
    ("s_load", SMEM, 1), ("s_barrier", BARRIER, 0), ("s_cmp", SALU, 0), ("s_", SALU, 1),
    ("v_mfma", MATRIX, 1), ("v_accvgpr", TRANSFER, 1), ("v_", VALU, 1), ("ds_read", LDS, 1),
    ("ds_bpermute", LDS, 1), ("ds_", LDS, 0), ("buffer_load", LOAD, 1), ("buffer_", STORE, 0),
)  # fmt: skip
_FIRST_ARGUMENT = 8  # the first SGPR after those that the hardware fills
_COMMENT_COLUMN = 64
# The generator uses GFX9's names. In a wave of 32, a mask of lanes is one register.
_RDNA_NAMES = {"v_add_u32": "v_add_nc_u32", "v_sub_u32": "v_sub_nc_u32", "s_and_b64": "s_and_b32"}


class Register:
    """One or more consecutive registers. The text uses a symbol, so they can be numbered later."""

    def __init__(
        self, kind: str, name: str, size: int, mask: int, whole: "Register | None" = None,
        offset: int = 0,
    ) -> None:  # fmt: skip
        """`mask` has one bit for each register, which is unique within the kernel."""
        self.kind, self.name, self.size, self.mask = kind, name, size, mask
        self.whole, self.offset = whole or self, offset
        self.number = self.first = self.last = -1
        start = f"{name}+{offset}" if offset else name
        span = f"{start}:{name}+{offset + size - 1}" if size > 1 else start
        self.text = f"{kind}[{span}]"

    def part(self, start: int, size: int = 1) -> "Register":
        mask = (self.mask & -self.mask) * ((1 << size) - 1) << start
        return Register(self.kind, self.name, size, mask, self.whole, self.offset + start)


Scalar = int | Register  # uniform across a workgroup
Operand = Scalar | str


class AsmInstruction(NamedTuple):
    text: str
    unit: int
    writes: int = 0  # masks of registers
    reads: int = 0
    registers: Sequence[Register] = ()


class AsmArgument(NamedTuple):
    name: str
    type: str  # "pointer", "int32" or "uint32"
    value: str  # a tensor's name, or an expression in the convolution's sizes


@functools.cache
def _unit(name: str) -> tuple[int, int]:
    """The instruction's hardware unit, and how many of its operands are results."""
    return next((unit, results) for start, unit, results in _UNITS if name.startswith(start))


class Code:
    def __init__(self, label: str, tensors: Sequence[str], gpu: Gpu) -> None:
        """`label` is the suffix that keeps its labels apart from those of other kernels."""
        self.label, self.gpu = label, gpu
        self._names = _RDNA_NAMES if gpu.is_rdna else {}
        self.body: list[AsmInstruction] = []
        self.registers: dict[str, Register] = {}
        self.arguments = [AsmArgument(name, "pointer", name) for name in tensors]
        self._tensors = len(tensors)
        self._setup: list[AsmInstruction] = []
        self._bits = 1
        self.vcc = Register(SCALAR, "vcc", 1, 1)
        self.vcc.text = "vcc_lo" if gpu.is_rdna else "vcc"
        self.thread = self._preloaded(VECTOR, "thread", 0)
        self._segment = self._preloaded(SCALAR, "arguments", 0, 2)
        self.grid = [self._preloaded(SCALAR, f"grid_{axis}", 2 + n) for n, axis in enumerate("xyz")]

    def _register(self, kind: str, name: str, size: int) -> Register:
        if (name := f"{kind}_{name}") not in self.registers:
            self.registers[name] = Register(kind, name, size, (1 << size) - 1 << self._bits)
            self._bits += size
        return self.registers[name]

    def _preloaded(self, kind: str, name: str, number: int, size: int = 1) -> Register:
        register = self._register(kind, name, size)
        register.number = number
        return register

    def vector(self, name: str, size: int = 1) -> Register:
        """The VGPRs of this name. They are live from their first use to their last."""
        return self._register(VECTOR, name, size)

    def scalar(self, name: str, size: int = 1) -> Register:
        return self._register(SCALAR, name, size)

    def accumulator(self, name: str, size: int) -> Register:
        return self._register(ACCUMULATOR, name, size)

    def __call__(
        self, name: str, *operands: Operand, modifiers: str = "", comment: str = ""
    ) -> None:
        """Emits one instruction."""
        unit, results = _unit(name)
        text, registers, writes, reads = f"    {self._names.get(name, name)} ", [], 0, 0
        for each in operands:
            if type(each) is Register:
                if results:
                    writes = each.mask
                else:
                    reads |= each.mask
                text += f"{each.text}, "
                registers.append(each.whole)
            else:
                text += f"{each}, "
            results = 0
        text = f"{text[:-2]} {modifiers}" if modifiers else text.rstrip(", ")
        if comment:
            text = f"{text:{_COMMENT_COLUMN}} ; {comment}"
        self.body.append(AsmInstruction(text, unit, writes, reads, registers))

    def lds(self, name: str, *operands: Operand, offset: int) -> None:
        """Emits a DS instruction, with a constant offset in bytes."""
        self(name, *operands, modifiers=f"offset:{offset}")

    def comment(self, text: str) -> None:
        self.body.append(AsmInstruction(f"\n    ; {text}", NOTHING))

    def local_label(self, name: str) -> str:
        return f".L{name}_{self.label}"

    def emit_label(self, name: str) -> None:
        self.body.append(AsmInstruction(f"{self.local_label(name)}:", NOTHING))

    def wait_for_all(self, registers: Sequence[Register]) -> None:
        """Marks the registers as read here, so that one s_waitcnt covers them all."""
        self.body.append(AsmInstruction("", NOTHING, 0, sum(each.mask for each in registers)))

    @contextlib.contextmanager
    def redirect(self, into: list[AsmInstruction] | None = None) -> Iterator[None]:
        """Inside this block, instructions go to `into`, or by default to the kernel's prologue."""
        body, self.body = self.body, self._setup if into is None else into
        try:
            yield
        finally:
            self.body = body

    def constant(self, name: str, value: int) -> Register:
        """An SGPR that holds the value, for instructions that cannot encode a literal."""
        if f"s_{name}" not in self.registers:
            with self.redirect():
                self("s_mov_b32", self.scalar(name), hex(value))
        return self.scalar(name)

    def argument(self, name: str, value: str, dtype: str = "int32") -> Scalar:
        """A kernel argument, which the host computes from the sizes. A constant stays one."""
        if value.isdecimal():
            return int(value)
        if f"s_{name}" not in self.registers:
            self._preloaded(SCALAR, name, _FIRST_ARGUMENT + len(self.arguments) - self._tensors)
            self.arguments.append(AsmArgument(name, dtype, value))
        return self.scalar(name)

    def buffer(self, tensor: str) -> Register:
        """The tensor's buffer descriptor. Its first two registers are loaded with the address."""
        return self.scalar(f"{tensor}_buffer", 4)

    def instructions(self) -> list[AsmInstruction]:
        """The whole kernel: the loads of the arguments, the prologue and the body."""
        loads: list[AsmInstruction] = []
        with self.redirect(loads):
            for number, tensor in enumerate(self.arguments[: self._tensors]):
                address = self.buffer(tensor.name).part(0, 2)
                self("s_load_dwordx2", address, self._segment, 8 * number)
            scalars = [self.scalar(each.name) for each in self.arguments[self._tensors :]]
            while scalars:
                size = next(size for size in (16, 8, 4, 2, 1) if size <= len(scalars))
                (first, *_), mask = scalars, sum(each.mask for each in scalars[:size])
                offset = 8 * self._tensors + 4 * (first.number - _FIRST_ARGUMENT)
                span = Register(SCALAR, first.name, size, mask, first)
                self(f"s_load_{words(4 * size)}", span, self._segment, offset)
                self.body[-1] = self.body[-1]._replace(registers=[*scalars[:size], self._segment])
                del scalars[:size]
        return [*loads, *self._setup, *self.body]


def words(size: int) -> str:
    """The suffix of a memory instruction that moves `size` bytes."""
    return "dword" if size == 4 else f"dwordx{size // 4}"
