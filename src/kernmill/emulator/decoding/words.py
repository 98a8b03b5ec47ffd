"""Reads the bit fields of an instruction, and binds them to an operation's operands."""

from collections.abc import Sequence
from typing import NamedTuple

from ..code_object import bits
from ..instruction import Instruction, Operation
from ..isa import OPERATIONS
from ..operands import EXEC, LITERAL, SCC, VCC, Operand
from .opcodes import mnemonics

_IMPLICIT = {
    "scc": Operand(SCC, "u32"),
    "vcc": Operand(VCC, "mask"),
    "exec": Operand(EXEC, "u64"),
    "active": Operand(EXEC, "mask"),
}


def explicit(types: Sequence[str]) -> list[str]:
    """The operands that the encoding names. "self" is the old destination, and "K" a literal."""
    return [each for each in types if each not in (*_IMPLICIT, "self", "K")]


class BoundOperands(NamedTuple):
    results: list[Operand]
    sources: list[Operand]
    shown: list[str]


class InstructionBits(NamedTuple):
    value: int
    architecture: str

    def __call__(self, low: int, count: int = 1) -> int:
        return bits(self.value, low, count)

    def signed(self, low: int, count: int) -> int:
        return self(low, count) - (self(low + count - 1) << count)

    def flag(self, name: str, bit: int) -> str:
        """A modifier's name if its bit is set, and otherwise nothing."""
        return name if self(bit) else ""

    def operand(self, low: int, count: int = 8) -> Operand:
        code = self(low, count)
        return Operand(code, literal=self(32, 32) if code == LITERAL else 0)

    def look_up(self, encoding: str, opcode: int) -> tuple[str, Operation | None]:
        name = mnemonics(self.architecture)[encoding].get(opcode, "")
        return name, OPERATIONS.get(name)

    def unknown(self, name: str | None, size: int) -> Instruction:
        text = name or f".long {self(0, 32):#010x}"
        return Instruction(text, text, size, "scalar")

    def bind(
        self, operation: Operation, results: Sequence[Operand], sources: Sequence[Operand]
    ) -> BoundOperands:
        """Gives each of the operation's explicit operands the next of these fields."""
        bound = BoundOperands([], [], [])
        for types, fields, operands in (
            (operation.results, iter(results), bound.results),
            (operation.sources, iter(sources), bound.sources),
        ):
            for kind in types:
                if kind == "self":
                    operands.append(Operand(*bound.results[0][:2]))
                elif kind in _IMPLICIT:
                    operands.append(_IMPLICIT[kind])
                elif kind == "K":
                    operands.append(Operand(LITERAL, operation.results[0], self(32, 32)))
                    bound.shown.append(str(operands[-1]))
                else:
                    operands.append(each := next(fields)._replace(type=kind))
                    is_extended = each.is_extended and operands is bound.sources
                    bound.shown.append(f"sext({each})" if is_extended else str(each))
        return bound

    def instruction(
        self,
        name: str,
        unit: str,
        size: int,
        bound: BoundOperands,
        words: Sequence[str] = (),
        *,
        suffix: str = "",
        address: Sequence[Operand | None] = (),
        **modifiers: int,
    ) -> Instruction:
        """`words` spell the modifiers."""
        text = " ".join(filter(None, (name + suffix, ", ".join(bound.shown), *words)))
        is_known = all(each.is_known for each in filter(None, (*bound.sources, *address)))
        if not is_known or not all(
            each.is_register or each is _IMPLICIT["scc"] for each in bound.results
        ):
            return self.unknown(text, size)
        operands = bound.results, bound.sources, address
        return Instruction(
            name, text, size, unit, OPERATIONS[name], *operands, modifiers, self.architecture
        )


def size_with_literal(sources: Sequence[Operand]) -> int:
    return 8 if any(each.code == LITERAL for each in sources) else 4
