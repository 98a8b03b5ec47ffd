"""The table of operations, by mnemonic."""

from collections.abc import Callable
from typing import Any

from ..instruction import Instruction, Operation, Step

OPERATIONS: dict[str, Operation] = {}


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
