"""Reads the bit fields of an instruction, and binds them to an operation's operands."""

from collections.abc import Sequence

from ..architectures import ARCHITECTURES
from ..code_object import bits
from ..instruction import Instruction, Operation
from ..isa import OPERATIONS
from ..operands import EXEC, FLAT_SCRATCH, INVALID, LITERAL, NULL, SCALAR_ROWS, SCC, VCC, Operand

_IMPLICIT = {
    "scc": Operand(SCC, "u32"),
    "vcc": Operand(VCC, "mask"),
    "exec": Operand(EXEC, "u64"),
    "exec_lo": Operand(EXEC, "u32"),
    "active": Operand(EXEC, "mask"),
}
_GFX9_SPECIAL = range(102, VCC)  # FLAT_SCRATCH and XNACK_MASK
_LONG_ENCODINGS = ("VOP3", "VOP3P")


def explicit(types: Sequence[str]) -> list[str]:
    """The operands that the encoding names. "self" is the old destination, and "K" a literal."""
    return [each for each in types if each not in (*_IMPLICIT, "self", "K")]


class Decoder:
    """Decodes one instruction. Calling it reads a field, by its first bit and its width."""

    def __init__(self, value: int, architecture: str, lanes: int, encoding: str, name: str) -> None:
        self.generation = ARCHITECTURES[architecture].generation
        self.is_gfx10, self._mask = self.generation == 10, "mask" if lanes == 64 else "mask32"
        self._value, self.architecture, self.encoding = value, architecture, encoding
        self.name = name  # empty if the opcode has none
        self.results: list[Operand] = []
        self.sources: list[Operand] = []
        self.shown: list[str] = []  # the operands in the instruction's text

    @property
    def operation(self) -> Operation | None:
        return OPERATIONS.get(self.name)

    def __call__(self, low: int, count: int = 1) -> int:
        return bits(self._value, low, count)

    def signed(self, low: int, count: int) -> int:
        return self(low, count) - (self(low + count - 1) << count)

    def flag(self, name: str, bit: int) -> str:
        """A modifier's name if its bit is set, and otherwise nothing."""
        return name if self(bit) else ""

    def operand(self, low: int, count: int = 8) -> Operand:
        """The register or the constant that a field names."""
        code = self(low, count)
        if code == LITERAL:
            return Operand(code, literal=self(64 if self.encoding in _LONG_ENCODINGS else 32, 32))
        if code in _GFX9_SPECIAL and not self.is_gfx10:
            return Operand(FLAT_SCRATCH + code - _GFX9_SPECIAL.start)
        is_reserved = INVALID <= code < SCALAR_ROWS or (code == NULL and not self.is_gfx10)
        return Operand(INVALID if is_reserved else code)

    def _typed(self, operand: Operand, kind: str) -> Operand:
        return operand._replace(type=self._mask if kind == "mask" else kind)

    def unknown(self, name: str | None = None, size: int = 8) -> Instruction:
        """An instruction that the emulator cannot run. `name` replaces its mnemonic."""
        text = name or self.name or f".long {self(0, 32):#010x}"
        return Instruction(text, text, size, "scalar")

    def bind(
        self, operation: Operation, results: Sequence[Operand], sources: Sequence[Operand]
    ) -> None:
        """Gives each of the operation's explicit operands the next of these fields."""
        for types, fields, operands in (
            (operation.results, iter(results), self.results),
            (operation.sources, iter(sources), self.sources),
        ):
            for kind in types:
                if kind == "self":
                    operands.append(Operand(*self.results[0][:2]))
                elif kind in _IMPLICIT:
                    operands.append(self._typed(_IMPLICIT[kind], _IMPLICIT[kind].type))
                elif kind == "K":
                    operands.append(Operand(LITERAL, operation.results[0], self(32, 32)))
                    self.shown.append(str(operands[-1]))
                else:
                    operands.append(each := self._typed(next(fields), kind))
                    is_extended = each.is_extended and operands is self.sources
                    self.shown.append(f"sext({each})" if is_extended else str(each))
        if self.is_gfx10 and self.name.startswith("v_cmpx"):  # it writes only EXEC
            self.results[0] = self.results[0]._replace(code=NULL)
            del self.shown[0]

    def instruction(
        self,
        unit: str,
        spelled: Sequence[str] = (),
        *,
        size: int = 8,
        suffix: str = "",
        address: Sequence[Operand | None] = (),
        **modifiers: int,
    ) -> Instruction:
        """The instruction with the bound operands. `spelled` is the text of the modifiers."""
        text = " ".join(filter(None, (self.name + suffix, ", ".join(self.shown), *spelled)))
        is_known = all(each.is_known for each in filter(None, (*self.sources, *address)))
        is_writable = all(
            each.is_register or each == _IMPLICIT["scc"] or (each.code == NULL and unit != "smem")
            for each in self.results
        )
        if not (is_known and is_writable):
            return self.unknown(text, size)
        operands = self.results, self.sources, address
        return Instruction(
            self.name, text, size, unit, self.operation, *operands, modifiers, self.architecture
        )


def size_with_literal(sources: Sequence[Operand], size: int = 4) -> int:
    return size + 4 if any(each.code == LITERAL for each in sources) else size
