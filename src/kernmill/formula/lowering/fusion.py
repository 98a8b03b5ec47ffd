"""Fusion: divides a graph into stages, and merges all that can share their loops."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from ..language.graph import Graph, Node, ancestors, axis
from ..language.syntax import MisuseError
from ..sizes import ONE, Size, product
from .elements import loads_in
from .parameters import Parameters
from .stages import MAP, PRODUCT, NotFusedError, SplitReduction, Stage, StageBuilder, Task, Write

MAX_REDUCTIONS = 48
Aliases = Mapping[str, Sequence[str]]  # for a written tensor, the inputs that may be its memory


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


class FusionPlanner:
    def __init__(
        self,
        graph: Graph,
        part_counts: Mapping[Node, Size],
        aliases: Aliases,
        parameters: Parameters,
    ) -> None:
        """`part_counts` has the reductions that are split, each with its number of parts."""
        self._graph, self._aliases, self._parameters = graph, aliases, parameters
        self._names = parameters.names
        self._results = dict(graph.results)
        self._materialized: dict[Node, str] = {}
        self._copied: list[str] = []  # results written to a workspace, and copied out at the end
        self._splits = {
            n: SplitReduction(self._names.fresh("partial"), part_counts[n]) for n in part_counts
        }

    def _materialize(self, node: Node, preferred_name: str = "kept") -> None:
        label = self._graph.names.get(node, preferred_name)
        name = label if label.isascii() else preferred_name
        if node not in self._materialized:
            self._materialized[node] = self._names.fresh(name)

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
            sources = (load.detail[0] for load in stage.loads)
            stage.level = max((levels.get(tensor, -1) + 1 for tensor in sources), default=0)
            if task.tensor not in self._results:
                levels[task.tensor] = stage.level
        for task, stage in stages.items():
            if inputs := self._aliases.get(task.tensor):
                stage.overwrites = {task.tensor}
                for reader in stages.values():
                    if any(load.detail[0] in inputs for load in reader.loads):
                        stage.level = max(stage.level, reader.level)
        return stages

    def _writes_inside(
        self, builder: StageBuilder, task: Task, own: Stage, other: Stage
    ) -> list[Write]:
        """The write of an elementwise result, if `other` already loads some of its inputs."""
        extents, wanted = ([v.extent for v in sorted(s.outer)] for s in (own, other))
        for axes in itertools.combinations(range(len(extents)), len(wanted)):
            if [extents[each] for each in axes] == wanted:
                write = builder.write(task, axes)
                fits = write.nest in other.nests or not (write.nest or other.parts)
                shared = set(loads_in(write.value)).intersection(other.loads)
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
        if writes:
            other.writes += writes
            other.overwrites |= own.overwrites
        return bool(writes)

    def _fused(self) -> list[Stage]:
        builder, stages = StageBuilder(self._graph, self._materialized, self._splits), list[Stage]()
        alone = self._separate_stages(builder)
        copies = [alone.pop(Task(name, self._results[name])) for name in self._copied]
        ordered = sorted(alone.items(), key=lambda each: (not each[1].nests, -each[1].level))
        for task, own in ordered:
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

    def plan(self, packs: bool) -> list[Stage]:
        """Also adds the workspace to the parameters. A CPU `packs` the operands of products."""
        for node in ancestors(*(each.operands[0] for each in reductions(self._graph))):
            if node in self._graph.products:  # a product is tiled only at the top of a stage
                self._materialize(node)
        for node in _packed(self._graph) if packs else ():
            self._materialize(node, "packed")
        while True:
            try:
                stages = self._fused()
            except NotFusedError as error:
                self._materialize(error.node)
                continue
            if (tensor := self._overwritten_too_early(stages)) is None:
                break
            self._write_through_workspace(tensor)
        for node, name in self._materialized.items():
            self._parameters.add_workspace(name, node.dtype, product(node.shape))
        for node, (name, parts) in self._splits.items():
            self._parameters.add_workspace(name, node.dtype, parts * product(node.shape))
            self._parameters.add_parts(parts)
        return stages
