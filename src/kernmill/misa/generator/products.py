"""What the main loop and the epilogue need from the code that multiplies, with or without MFMA."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from .code import AsmInstruction, Register
from .staging import LdsStage


class ResultLayout(NamedTuple):
    """Which sums of the block each lane holds.

    A lane has the same columns in all its rows, and its rows come in slots of adjacent ones. The
    lanes that have the same rows form a row group.
    """

    slot: int  # rows
    # The digits of a thread's number: radix, and what one is worth in row groups and in columns.
    digits: Sequence[tuple[int, int, int]]
    row_groups: int
    # The radix and the worth in rows of each digit of (slot * row_groups + row group) * slot + row.
    row_weights: Sequence[tuple[int, int]]
    adjacent_columns: int = 1


class Products(Protocol):
    layout: ResultLayout

    def clear(self) -> None:
        """Sets the sums to zero."""

    def multiply(self, stages: Sequence[LdsStage], loads: Sequence[AsmInstruction]) -> None:
        """Emits one block's products, and among them the loads of the next block."""

    def columns(self, slot: int) -> Iterator[tuple[int, list[Register]]]:
        """Yields a lane's columns, counted from its first, each with this slot's sums."""
