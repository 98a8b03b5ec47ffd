"""Decides which stages a graph needs, and lets all that can share one do so."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..language.graph import Graph, Node, ancestors, axis
from ..language.syntax import MisuseError
from ..ops import Names
from ..sizes import ONE, Size, product
from .elements import within
from .placing import Cut, NotFusedError, Placer, Task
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


def _beneath_views(node: Node) -> Node:
    while node.operation == "view":
        node = node.operands[0]
    return node


def _packed(graph: Graph) -> Iterator[Node]:
    """A CPU's tile reads each operand many times, and the right one a row at a time."""
    placer = Placer(graph, {}, {})
    for left, right in (graph.products[n] for n in reductions(graph) if n in graph.products):
        yield from (each for each in (left, right) if _beneath_views(each).operation != "tensor")
        if _beneath_views(right).operation == "tensor" and right.shape[-1] != ONE:
            element, indices = placer.element(right)
            if element.detail[1].coefficient(str(indices[-1])) != ONE:
                yield right


class _Planner:
    def __init__(
        self, graph: Graph, parts: Mapping[Node, Size], aliases: Aliases, names: Names
    ) -> None:
        self._graph, self._aliases, self._names = graph, dict(aliases), names
        self._results = dict(graph.results)
        self._kept: dict[Node, str] = {}
        self._copied: list[str] = []  # results that go to a workspace first, and home at the end
        self._cuts = {node: Cut(names.fresh("partial"), count) for node, count in parts.items()}

    def keep(self, node: Node, wish: str = "kept") -> None:
        label = self._graph.names.get(node, wish)
        if node not in self._kept:
            self._kept[node] = self._names.fresh(label if label.isascii() else wish)

    def _tasks(self) -> list[Task]:
        """Each after those that it reads."""
        tasks = [Task(cut.workspace, node, True) for node, cut in self._cuts.items()]
        tasks += (Task(name, node) for node, name in self._kept.items())
        tasks.sort(key=lambda task: task.node.serial)
        return tasks + [Task(name, node) for name, node in self._results.items()]

    def _alone(self, placer: Placer) -> dict[Task, Stage]:
        """A stage for each, as early as what it reads and what it overwrites allow."""
        stages = {task: placer.stage(task) for task in self._tasks()}
        waves: dict[str, int] = {}
        for task, stage in stages.items():
            stage.wave = max((waves.get(load.detail[0], -1) + 1 for load in stage.loads), default=0)
            if task.tensor not in self._results:
                waves[task.tensor] = stage.wave
        for task, stage in stages.items():
            if inputs := self._aliases.get(task.tensor):
                stage.overwrites = {task.tensor}
                readers = (
                    s for s in stages.values() if any(e.detail[0] in inputs for e in s.loads)
                )
                stage.wave = max([stage.wave, *(each.wave for each in readers)])
        return stages

    def _riding(self, placer: Placer, task: Task, own: Stage, other: Stage) -> list[Write]:
        """An elementwise result, inside loops that load some of the same elements."""
        extents, wanted = ([v.extent for v in sorted(s.outer)] for s in (own, other))
        for axes in itertools.combinations(range(len(extents)), len(wanted)):
            if [extents[each] for each in axes] == wanted:
                write = placer.write(task, axes)
                fits = write.nest in other.nests or not (write.nest or other.parts)
                shared = set(within([write.value])).intersection(other.loads)
                inner = {each.name for each in write.nest}
                if fits and any(load.variables >= inner for load in shared):
                    return [write]
        return []

    def _joins(self, placer: Placer, task: Task, own: Stage, other: Stage) -> bool:
        """Adds the task to the other stage, if they can share their loops."""
        can_wait = task.tensor in self._results
        if other.wave < own.wave or (other.wave > own.wave and not can_wait):
            return False
        is_alike = (own.kind, own.outer, own.parts) == (other.kind, other.outer, other.parts)
        writes = own.writes if is_alike and (not own.parts or own.nests == other.nests) else []
        if not writes and own.kind == MAP and not own.nests and other.kind != PRODUCT:
            writes = self._riding(placer, task, own, other) if other.nests else []
        other.writes += writes
        other.overwrites |= own.overwrites if writes else set()
        return bool(writes)

    def _fused(self) -> list[Stage]:
        placer, stages = Placer(self._graph, self._kept, self._cuts), list[Stage]()
        alone = self._alone(placer)
        copies = [alone.pop(Task(name, self._results[name])) for name in self._copied]
        for task, own in sorted(alone.items(), key=lambda each: (not each[1].nests, -each[1].wave)):
            if not any(self._joins(placer, task, own, other) for other in stages):
                stages.append(own)
        return sorted(stages, key=lambda stage: (stage.wave, bool(stage.overwrites))) + copies

    def _too_early(self, stages: Sequence[Stage]) -> str | None:
        """A tensor that is overwritten while another element still needs what it held."""
        for place, stage in enumerate(stages):
            for write in (each for each in stage.writes if each.tensor in stage.overwrites):
                for reader in stages[place:]:
                    for tensor, offset in (load.detail for load in reader.loads):
                        is_own = reader is stage and offset == write.offset
                        if tensor in self._aliases[write.tensor] and not is_own:
                            return write.tensor
        return None

    def _detour(self, tensor: str) -> None:
        node = self._results[tensor]
        indices = tuple(map(axis, range(len(node.shape))))
        self._results[tensor] = copy = Node("view", node.dtype, node.shape, (node,), indices)
        self._kept[copy] = self._names.fresh(f"new_{tensor}")
        self._copied.append(tensor)

    def plan(self) -> FusionPlan:
        while True:
            try:
                stages = self._fused()
            except NotFusedError as error:
                self.keep(error.node)
                continue
            if (tensor := self._too_early(stages)) is None:
                break
            self._detour(tensor)
        workspace = {name: (node.dtype, product(node.shape)) for node, name in self._kept.items()}
        for node, (name, parts) in self._cuts.items():
            workspace[name] = node.dtype, parts * product(node.shape)
        return FusionPlan(stages, workspace)


def plan(
    graph: Graph, parts: Mapping[Node, Size], aliases: Aliases, names: Names, packs: bool
) -> FusionPlan:
    """`parts` has the reductions that are cut, each with the number of its parts."""
    planner = _Planner(graph, parts, aliases, names)
    for node in ancestors(*(each.operands[0] for each in reductions(graph))):
        if node in graph.products:  # only at the top of a stage is it done in tiles
            planner.keep(node)
    for node in _packed(graph) if packs else ():
        planner.keep(node, "packed")
    return planner.plan()
