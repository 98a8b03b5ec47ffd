"""Reads the bit fields of an instruction, and binds them to an operation's operands."""

from collections.abc import Sequence

from ..code_object import bits
from ..instruction import Instruction, Operation
from ..isa import OPERATIONS
from ..operands import EXEC, LITERAL, SCC, VCC, Operand

_IMPLICIT = {
    "scc": Operand(SCC, "u32"),
    "vcc": Operand(VCC, "mask"),
    "exec": Operand(EXEC, "u64"),
    "active": Operand(EXEC, "mask"),
}


def explicit(types: Sequence[str]) -> list[str]:
    """The operands that the encoding names. "self" is the old destination, and "K" a literal."""
    return [each for each in types if each not in (*_IMPLICIT, "self", "K")]


class Decoder:
    """Decodes one instruction. Calling it reads a field, by its first bit and its width."""

    def __init__(self, value: int, architecture: str, encoding: str, name: str) -> None:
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
        code = self(low, count)
        return Operand(code, literal=self(32, 32) if code == LITERAL else 0)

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
                    operands.append(_IMPLICIT[kind])
                elif kind == "K":
                    operands.append(Operand(LITERAL, operation.results[0], self(32, 32)))
                    self.shown.append(str(operands[-1]))
                else:
                    operands.append(each := next(fields)._replace(type=kind))
                    is_extended = each.is_extended and operands is self.sources
                    self.shown.append(f"sext({each})" if is_extended else str(each))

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
        is_writable = all(each.is_register or each is _IMPLICIT["scc"] for each in self.results)
        if not (is_known and is_writable):
            return self.unknown(text, size)
        operands = self.results, self.sources, address
        return Instruction(
            self.name, text, size, unit, self.operation, *operands, modifiers, self.architecture
        )


def size_with_literal(sources: Sequence[Operand]) -> int:
    return 8 if any(each.code == LITERAL for each in sources) else 4
