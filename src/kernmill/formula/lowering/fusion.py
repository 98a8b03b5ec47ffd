"""Fusion: divides a graph into stages, and merges all that can share their loops."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..language.graph import Graph, Node, ancestors, axis
from ..language.syntax import MisuseError
from ..ops import Names
from ..sizes import ONE, Size, product
from .elements import subexpressions
from .stage_builder import NotFusedError, SplitReduction, StageBuilder, Task
from .stages import MAP, PRODUCT, Stage, Write

MAX_REDUCTIONS = 48
Aliases = Mapping[str, Sequence[str]]  # for a written tensor, the inputs that may be its memory


class FusionPlan(NamedTuple):
    stages: list[Stage]
    workspace: dict[str, tuple[str, Size]]  # each with its dtype and its elements


def reductions(graph: Graph) -> list[Node]:
    found = [node for node in ancestors(*graph.results.values()) if node.operation == "reduce"]
    if len(found) > MAX_REDUCTIONS:
        raise MisuseError(f"a formula may have at most {MAX_REDUCTIONS} reductions")
    return found


def _base_of_views(node: Node) -> Node:
    while node.operation == "view":
        node = node.operands[0]
    return node


def _packed(graph: Graph) -> Iterator[Node]:
    """Yields the matrix operands that a CPU should pack: computed ones, since a tile reads them
    many times, and right ones whose rows are not contiguous."""
    builder = StageBuilder(graph, {}, {})
    for left, right in (graph.products[n] for n in reductions(graph) if n in graph.products):
        yield from (each for each in (left, right) if _base_of_views(each).operation != "tensor")
        if _base_of_views(right).operation == "tensor" and right.shape[-1] != ONE:
            element, indices = builder.element(right)
            if element.detail[1].coefficient(str(indices[-1])) != ONE:
                yield right


class _Planner:
    def __init__(
        self, graph: Graph, parts: Mapping[Node, Size], aliases: Aliases, names: Names
    ) -> None:
        self._graph, self._aliases, self._names = graph, dict(aliases), names
        self._results = dict(graph.results)
        self._materialized: dict[Node, str] = {}
        self._copied: list[str] = []  # results written to a workspace, and copied out at the end
        self._splits = {
            node: SplitReduction(names.fresh("partial"), count) for node, count in parts.items()
        }

    def materialize(self, node: Node, preferred_name: str = "kept") -> None:
        label = self._graph.names.get(node, preferred_name)
        if node not in self._materialized:
            self._materialized[node] = self._names.fresh(
                label if label.isascii() else preferred_name
            )

    def _tasks(self) -> list[Task]:
        """The arrays to compute, each after those that it reads."""
        tasks = [Task(split.workspace, node, True) for node, split in self._splits.items()]
        tasks += (Task(name, node) for node, name in self._materialized.items())
        tasks.sort(key=lambda task: task.node.serial)
        return tasks + [Task(name, node) for name, node in self._results.items()]

    def _separate_stages(self, builder: StageBuilder) -> dict[Task, Stage]:
        """One stage for each task, at the earliest level that its reads and overwrites allow."""
        stages = {task: builder.stage(task) for task in self._tasks()}
        levels: dict[str, int] = {}
        for task, stage in stages.items():
            stage.level = max(
                (levels.get(load.detail[0], -1) + 1 for load in stage.loads), default=0
            )
            if task.tensor not in self._results:
                levels[task.tensor] = stage.level
        for task, stage in stages.items():
            if inputs := self._aliases.get(task.tensor):
                stage.overwrites = {task.tensor}
                readers = (
                    s for s in stages.values() if any(e.detail[0] in inputs for e in s.loads)
                )
                stage.level = max([stage.level, *(each.level for each in readers)])
        return stages

    def _writes_inside(
        self, builder: StageBuilder, task: Task, own: Stage, other: Stage
    ) -> list[Write]:
        """The write of an elementwise result, if `other`'s loops already load some of its
        inputs."""
        extents, wanted = ([v.extent for v in sorted(s.outer)] for s in (own, other))
        for axes in itertools.combinations(range(len(extents)), len(wanted)):
            if [extents[each] for each in axes] == wanted:
                write = builder.write(task, axes)
                fits = write.nest in other.nests or not (write.nest or other.parts)
                shared = set(subexpressions([write.value])).intersection(other.loads)
                inner = {each.name for each in write.nest}
                if fits and any(load.variables >= inner for load in shared):
                    return [write]
        return []

    def _try_to_fuse(self, builder: StageBuilder, task: Task, own: Stage, other: Stage) -> bool:
        """Adds the task to the other stage, if they can share their loops."""
        can_wait = task.tensor in self._results
        if other.level < own.level or (other.level > own.level and not can_wait):
            return False
        is_alike = (own.kind, own.outer, own.parts) == (other.kind, other.outer, other.parts)
        writes = own.writes if is_alike and (not own.parts or own.nests == other.nests) else []
        if not writes and own.kind == MAP and not own.nests and other.kind != PRODUCT:
            writes = self._writes_inside(builder, task, own, other) if other.nests else []
        other.writes += writes
        other.overwrites |= own.overwrites if writes else set()
        return bool(writes)

    def _fused(self) -> list[Stage]:
        builder, stages = StageBuilder(self._graph, self._materialized, self._splits), list[Stage]()
        alone = self._separate_stages(builder)
        copies = [alone.pop(Task(name, self._results[name])) for name in self._copied]
        for task, own in sorted(
            alone.items(), key=lambda each: (not each[1].nests, -each[1].level)
        ):
            if not any(self._try_to_fuse(builder, task, own, other) for other in stages):
                stages.append(own)
        return sorted(stages, key=lambda stage: (stage.level, bool(stage.overwrites))) + copies

    def _overwritten_too_early(self, stages: Sequence[Stage]) -> str | None:
        """A tensor that is overwritten while another element still needs its old value, if any."""
        for place, stage in enumerate(stages):
            for write in (each for each in stage.writes if each.tensor in stage.overwrites):
                for reader in stages[place:]:
                    for tensor, offset in (load.detail for load in reader.loads):
                        is_own = reader is stage and offset == write.offset
                        if tensor in self._aliases[write.tensor] and not is_own:
                            return write.tensor
        return None

    def _write_through_workspace(self, tensor: str) -> None:
        node = self._results[tensor]
        indices = tuple(map(axis, range(len(node.shape))))
        self._results[tensor] = copy = Node("view", node.dtype, node.shape, (node,), indices)
        self._materialized[copy] = self._names.fresh(f"new_{tensor}")
        self._copied.append(tensor)

    def plan(self) -> FusionPlan:
        while True:
            try:
                stages = self._fused()
            except NotFusedError as error:
                self.materialize(error.node)
                continue
            if (tensor := self._overwritten_too_early(stages)) is None:
                break
            self._write_through_workspace(tensor)
        workspace = {
            name: (node.dtype, product(node.shape)) for node, name in self._materialized.items()
        }
        for node, (name, parts) in self._splits.items():
            workspace[name] = node.dtype, parts * product(node.shape)
        return FusionPlan(stages, workspace)


def plan(
    graph: Graph, parts: Mapping[Node, Size], aliases: Aliases, names: Names, packs: bool
) -> FusionPlan:
    """`parts` has the reductions that are split, each with its number of parts."""
    planner = _Planner(graph, parts, aliases, names)
    for node in ancestors(*(each.operands[0] for each in reductions(graph))):
        if node in graph.products:  # a product is tiled only at the top of a stage
            planner.materialize(node)
    for node in _packed(graph) if packs else ():
        planner.materialize(node, "packed")
    return planner.plan()
