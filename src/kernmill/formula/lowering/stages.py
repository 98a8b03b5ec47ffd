"""A stage is one launch: parallel outer loops, with sequential inner loops inside them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..sizes import Size
from .elements import Element, Nest, folds_in, offsets, subexpressions

# The memory access patterns of a stage.
MAP = "map"  # it has no inner loop
TILES = "tiles"  # no inner loop, but its tensors are contiguous along two different axes
ROWS = "rows"  # the inner loops are contiguous
COLUMNS = "columns"  # the last outer loop is contiguous
PRODUCT = "product"  # a matrix product over the last two outer loops

PART = "@part"  # the outermost index of a stage that splits its inner loop


class Write(NamedTuple):
    tensor: str
    offset: Size
    value: Element
    nest: Nest  # the inner loops that it is in


@dataclass
class Stage:
    kind: str
    outer: Nest
    writes: list[Write]
    parts: Size | None = None
    level: int = 0  # it runs after all stages of lower levels
    overwrites: set[str] = field(default_factory=set)  # tensors that may hold an input

    @property
    def elements(self) -> list[Element]:
        return subexpressions(write.value for write in self.writes)

    @property
    def loads(self) -> list[Element]:
        return [each for each in self.elements if each.operation == "load"]

    @property
    def folds(self) -> list[Element]:
        return folds_in(*(write.value for write in self.writes))

    @property
    def nests(self) -> list[Nest]:
        listed = [*(fold.detail[1] for fold in self.folds), *(each.nest for each in self.writes)]
        return [nest for nest in dict.fromkeys(listed) if nest]

    @property
    def accesses(self) -> Iterator[Size]:
        yield from offsets(write.value for write in self.writes)
        yield from (write.offset for write in self.writes)
