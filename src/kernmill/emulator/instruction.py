"""The table of operations by mnemonic, and a decoded instruction."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .architectures import is_gfx10
from .operands import Operand, registers_of

Step = Callable[[Any], None]  # performs one instruction on some Waves
OPERATIONS: dict[str, "Operation"] = {}  # the modules of `isa` fill it


class Operation(NamedTuple):
    results: Sequence[str]  # types, or the names of implicit operands
    sources: Sequence[str]
    function: Any  # what `build` makes of it depends on the family
    build: Callable[["Instruction"], Step]
    traits: frozenset[str]


@dataclass(eq=False)
class Instruction:
    name: str
    text: str  # as LLVM's assembler takes it
    size: int
    unit: str  # "scalar", "vector", "matrix", "smem", "lds", "vmem" or "flat"
    operation: Operation | None = None  # None if the emulator does not know it
    results: Sequence[Operand] = ()
    sources: Sequence[Operand] = ()
    address: Sequence[Operand | None] = ()
    modifiers: Mapping[str, int] = field(default_factory=dict)
    architecture: str = ""

    def __post_init__(self) -> None:
        self.reads = registers_of((*self.sources, *self.address))
        self.writes = registers_of(self.results)
        self.is_gfx10 = is_gfx10(self.architecture)
        self.hazards: dict[Instruction, tuple[int, int, str]] = {}  # cached, by earlier instruction

    @property
    def function(self) -> Any:
        assert self.operation
        return self.operation.function

    def has(self, trait: str) -> bool:
        return bool(self.operation and trait in self.operation.traits)


def define(
    names: str, signature: str, function: Any, build: Callable[[Instruction], Step], *traits: str
) -> None:
    """`signature` is "results = sources", each a type or an implicit operand."""
    results, _, sources = signature.partition("=")
    for name in names.split():
        assert name not in OPERATIONS, name
        OPERATIONS[name] = Operation(
            results.split(), sources.split(), function, build, frozenset(traits)
        )


def on_waves(instruction: Instruction) -> Step:
    """A builder for an operation whose function takes the waves and the instruction."""
    return lambda waves: instruction.function(waves, instruction)


def no_op(*anything: object) -> None:
    pass
