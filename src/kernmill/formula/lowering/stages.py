"""A stage is one launch: parallel outer loops, with sequential inner loops inside them.

`StageBuilder` makes the stage that computes one array.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..language.graph import Graph, Node
from ..sizes import ONE, Shape, Size, product
from .elements import (
    Element,
    Elements,
    Indices,
    Nest,
    Variable,
    contiguity_scores,
    folds_in,
    loads_in,
    loop_indices,
    row_major,
    variables_of,
)

# The memory access patterns of a stage.
MAP = "map"  # it has no inner loop
TILES = "tiles"  # no inner loop, but its tensors are contiguous along two different axes
ROWS = "rows"  # the inner loops are contiguous
COLUMNS = "columns"  # the last outer loop is contiguous
PRODUCT = "product"  # a matrix product over the last two outer loops

PART = "@part"  # the outermost index of a stage that splits its inner loop
MATRIX = "@product"  # starts the name of a matrix product's inner index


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
    def loads(self) -> list[Element]:
        return loads_in(*(write.value for write in self.writes))

    @property
    def folds(self) -> list[Element]:
        return folds_in(*(write.value for write in self.writes))

    @property
    def nests(self) -> list[Nest]:
        listed = [*(fold.detail[1] for fold in self.folds), *(each.nest for each in self.writes)]
        return [nest for nest in dict.fromkeys(listed) if nest]

    @property
    def accesses(self) -> list[Size]:
        """The offsets of its loads and writes."""
        return [*(load.detail[1] for load in self.loads), *(write.offset for write in self.writes)]


class Task(NamedTuple):
    tensor: str
    node: Node
    is_partial: bool = False  # whether it stores the parts of a split reduction


class SplitReduction(NamedTuple):
    """A reduction that is computed in parts, which a later stage combines."""

    workspace: str
    parts: Size


class NotFusedError(Exception):
    """The reduction would be recomputed in each iteration of some loop, so it must be stored."""

    def __init__(self, node: Node) -> None:
        self.node = node


def _without_unit_axes(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != ONE)


def _outer(extents: Shape) -> Nest:
    return tuple(Variable(f"@{number}", extent) for number, extent in enumerate(extents))


def reduced_shape(node: Node) -> Shape:
    return node.operands[0].shape[len(node.shape) :]


def _last(outer: Nest, *names: str) -> Nest:
    by_name = {each.name: each for each in outer}
    return (*(each for each in outer if each.name not in names), *map(by_name.__getitem__, names))


def _access_pattern(outer: Nest, write: Write) -> tuple[str, Nest]:
    stage, names = Stage(MAP, outer, [write]), {each.name for each in outer}
    for fold in stage.folds:
        if fold.detail[1][0].name.startswith(MATRIX) and fold.operands[0].operation == "multiply":
            left, right = (each.variables for each in fold.operands[0].operands)
            rows, columns = (sorted(names & side) for side in (left - right, right - left))
            if rows and columns:
                return PRODUCT, _last(outer, rows[-1], columns[-1])
    if stage.nests:
        inner = (each for each in stage.accesses if variables_of(each) - names - {PART})
        scores = contiguity_scores(inner)
        best = max(sorted(scores, key=names.__contains__), key=scores.__getitem__, default="")
        return (COLUMNS, _last(outer, best)) if best in names else (ROWS, outer)
    whole = (each for each in stage.accesses if variables_of(each) >= names)
    others = sorted(contiguity_scores(whole).keys() - {each.name for each in outer[-1:]})
    return (TILES, _last(outer, others[0], outer[-1].name)) if others else (MAP, outer)


class StageBuilder:
    """Fuses a reduction if each iteration of the outer loops needs just one of its results."""

    def __init__(
        self, graph: Graph, materialized: Mapping[Node, str], splits: Mapping[Node, SplitReduction]
    ) -> None:
        self._graph, self._materialized, self._splits = graph, materialized, splits
        self._nests: dict[tuple[str, Shape], Nest] = {}
        self._elements: dict[Shape, Elements] = {}
        self._outline = Elements(self._opaque)

    def nest(self, extents: Shape, prefix: str = "@inner") -> Nest:
        """Loops of equal extents have equal indices, and so can become one."""
        number, extents = len(self._nests), _without_unit_axes(extents)
        variables = (Variable(f"{prefix}{number}.{n}", size) for n, size in enumerate(extents))
        return self._nests.setdefault((prefix, extents), tuple(variables))

    def _stored(self, elements: Elements, node: Node, indices: Indices) -> Element | None:
        if node not in self._materialized:
            return None
        return elements.load(node, self._materialized[node], row_major(node.shape, indices))

    def _opaque(self, elements: Elements, node: Node, indices: Indices) -> Element | None:
        if node.operation == "reduce" and node not in self._materialized:
            return elements.make("fold", node, (), None, *indices)
        return self._stored(elements, node, indices)

    def _fold(
        self, elements: Elements, node: Node, indices: Indices, split: SplitReduction | None
    ) -> Element:
        if split:
            (part,) = nest = self.nest((split.parts,))
            offset = row_major((split.parts, *node.shape), (Size.of(part.name), *indices))
            term = elements.load(node, split.workspace, offset)
        else:
            lengths = reduced_shape(node)
            nest = self.nest(lengths, MATRIX if node in self._graph.products else "@inner")
            term = elements.of(node.operands[0], indices + loop_indices(lengths, nest))
        return elements.make("fold", node, [term], (node.detail[0], nest), *indices)

    def _inside(self, outer: Nest) -> Elements:
        names = {each.name for each in outer}

        def special(elements: Elements, node: Node, indices: Indices) -> Element | None:
            if node.operation != "reduce" or node in self._materialized:
                return self._stored(elements, node, indices)
            if variables_of(*indices) != names:
                raise NotFusedError(node)
            return self._fold(elements, node, indices, self._splits.get(node))

        extents = tuple(each.extent for each in sorted(outer))
        return self._elements.setdefault(extents, Elements(special))

    def _outer_axes(self, task: Task) -> Sequence[int]:
        """The axes that become outer loops: those of the fused reduction that keeps the most."""
        every = _outer(_without_unit_axes(task.node.shape))
        if task.node.operation == "reduce" and (task.is_partial or self._is_own(task)):
            return range(len(every))
        indices = loop_indices(task.node.shape, every)
        root = (self._outline.plain if self._is_own(task) else self._outline.of)(task.node, indices)
        widest = max((each.variables for each in folds_in(root)), key=len, default=None)
        return [n for n, each in enumerate(every) if not widest or each.name in widest]

    def _is_own(self, task: Task) -> bool:
        return self._materialized.get(task.node) == task.tensor

    def write(self, task: Task, axes: Sequence[int]) -> Write:
        """The task's write, with these of its axes longer than 1 as the outer loops."""
        node, extents = task.node, _without_unit_axes(task.node.shape)
        outer = _outer(tuple(extents[each] for each in axes))
        nest = self.nest(tuple(size for n, size in enumerate(extents) if n not in axes))
        sources = {True: iter(outer), False: iter(nest)}
        indices = loop_indices(node.shape, (next(sources[n in axes]) for n in range(len(extents))))
        elements, offset = self._inside(outer), row_major(node.shape, indices)
        if task.is_partial:
            value = self._fold(elements, node, indices, None)
            if earlier := folds_in(*value.operands):
                raise NotFusedError(earlier[0].origin)  # each part would repeat it
            offset += Size.of(PART) * product(node.shape)
        elif self._is_own(task) and node.operation == "reduce":
            value = self._fold(elements, node, indices, self._splits.get(node))
        else:
            value = (elements.plain if self._is_own(task) else elements.of)(node, indices)
        origins = [fold.origin for fold in folds_in(value)]
        split = [origin for origin in origins if origin in self._splits]
        has_other_work = nest or len(split) < len(origins)
        if split and has_other_work and not task.is_partial:
            raise NotFusedError(split[0])  # it was split because the outer loops are short
        return Write(task.tensor, offset, value, nest)

    def stage(self, task: Task) -> Stage:
        """Raises NotFusedError."""
        axes, extents = self._outer_axes(task), _without_unit_axes(task.node.shape)
        write = self.write(task, axes)
        kind, outer = _access_pattern(_outer(tuple(extents[each] for each in axes)), write)
        parts = self._splits[task.node].parts if task.is_partial else None
        return Stage(kind, outer, [write], parts)

    def runs_along_rows(self, node: Node) -> bool:
        """Whether the reduced axes are the contiguous ones."""
        outer, lengths = _outer(_without_unit_axes(node.shape)), reduced_shape(node)
        indices = loop_indices(node.shape, outer) + loop_indices(lengths, self.nest(lengths))
        loads = loads_in(self._outline.of(node.operands[0], indices))
        scores = contiguity_scores(load.detail[1] for load in loads)
        along = (scores[each.name] for each in self.nest(lengths))
        return max(along) >= max((scores[each.name] for each in outer), default=0)

    def element(self, node: Node) -> tuple[Element, Indices]:
        """The node's element at its own indices, with its reductions left unexpanded."""
        indices = loop_indices(node.shape, _outer(_without_unit_axes(node.shape)))
        return self._outline.of(node, indices), indices
