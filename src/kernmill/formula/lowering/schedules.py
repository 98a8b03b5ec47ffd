"""Proposes the schedules of a graph that are worth building, and lowers each to a program."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kernmill_runtime.signature import Signature

from ...config.keys import FORMULA_TUNABLES
from ..language.graph import Graph, Node
from ..ops import Barrier, Loop, Op, Program, reads
from ..sizes import ONE, Size, may_hold, product
from . import tilings
from .emission import Emitter, Style
from .fusion import FusionPlanner, reductions
from .parameters import Parameters
from .stages import ROWS, Stage, StageBuilder, reduced_shape
from .tilings import Listed, Proposal, Tuning

# The tunables that choose among ways to compute. All others are counts.
SWITCHES = {"SPLIT": (0, 1, 2), **dict.fromkeys(("HOLD", "WIDE", "SHALLOW", "ACROSS"), (0, 1))}

_BLOCKS_TO_FILL = {False: 64, True: 1024}  # to keep all cores, or all of a GPU, busy
_MIN_ROWS = 64  # of a part of a column
_SHORT_ROW = 48
_MAX_REDUCTIONS_ACROSS = 16  # with more, the variant for short rows takes minutes to compile
_MAX_UNSPLIT = 64  # a reduction of up to this many elements is never split


class Scheduled(NamedTuple):
    program: Program
    suits: str | None


class _Splittable(NamedTuple):
    node: Node
    is_along_rows: bool

    @property
    def level(self) -> int:
        """The least SPLIT that splits it. Rows come last, as splitting prevents their fusion."""
        return 2 if self.is_along_rows and product(self.node.shape) != ONE else 1


def _condition_for_short_rows(stages: Sequence[Stage]) -> str | None:
    nests = (nest for s in stages if s.kind == ROWS and s.outer for nest in s.nests)
    lengths = dict.fromkeys(product(each.extent for each in nest) for nest in nests)
    if any((length.constant or 0) >= _SHORT_ROW for length in lengths):
        return None
    return " and ".join(f"{length} < {_SHORT_ROW}" for length in lengths) or None


class LoopScheduler:
    def __init__(
        self, graph: Graph, signature: Signature, types: Mapping[str, str], is_gpu: bool
    ) -> None:
        self._graph, self._signature, self._types, self._is_gpu = graph, signature, types, is_gpu
        self._defaults = FORMULA_TUNABLES["triton" if is_gpu else "c"]
        builder = StageBuilder(graph, {}, {})
        self._splittable = [
            _Splittable(node, builder.runs_along_rows(node))
            for node in reductions(graph)
            if node not in graph.products
            and (product(reduced_shape(node)).constant or _MAX_UNSPLIT + 1) > _MAX_UNSPLIT
        ]

    def _parts(self, split: _Splittable, tuning: Tuning) -> Size:
        length, results = product(reduced_shape(split.node)), product(split.node.shape)
        least, blocks, enough = tuning["CHUNK"], results, _BLOCKS_TO_FILL[self._is_gpu]
        if not split.is_along_rows:
            least = max(_MIN_ROWS, tuning.get("DEPTH", 1))
            blocks = Size.opaque(f"cdiv({results}, {tuning['WIDTH']})")
            enough = tilings.column_blocks(tuning) if self._is_gpu else enough
        most = Size.opaque(f"{enough} // max({blocks}, 1)")
        if any(each.constant in (0, 1) for each in (length // least, most)):
            return ONE
        return Size.opaque(f"max(min({length // least}, {most}), 1)")

    def _condition_to_split(self, split: _Splittable, parts: Size, tuning: Tuning) -> str:
        results, work = product(split.node.shape), product(split.node.operands[0].shape)
        if split.level == 2:
            return f"{parts} > 1 and {results} < {_BLOCKS_TO_FILL[self._is_gpu] // 8}"
        return f"{parts} > 1 and {work} >= {(2 if self._is_gpu else 8) * tuning['CHUNK']}"

    def schedule(self, given: Tuning) -> Scheduled:
        """Tunables that are not given have their defaults. Raises MisuseError."""
        graph, signature = self._graph, self._signature
        tuning = {name: given.get(name, default) for name, default in self._defaults.items()}
        splits = [each for each in self._splittable if each.level <= tuning["SPLIT"]]
        part_counts = {split.node: self._parts(split, tuning) for split in splits}
        part_counts = {node: count for node, count in part_counts.items() if count != ONE}
        written = signature.written
        aliases = {t.name: (t.name,) if t.role == "update" else t.in_place for t in written}
        parameters = Parameters(signature, self._types, graph.sizes, tuning)
        stages = FusionPlanner(graph, part_counts, aliases, parameters).plan(packs=not self._is_gpu)
        style = Style(self._is_gpu, bool(tuning.get("HOLD")), bool(tuning.get("ACROSS")))
        ops: list[Op] = []
        for stage in stages:
            ops += [Barrier(), *Emitter(stage, style, parameters, graph.names).ops()]
        used = {name for op in ops for name in reads(op)}
        listed = [each for each in parameters.listed if each.name in used]
        is_in_place = any(each.in_place for each in written)
        tunables = {name: value for name, value in tuning.items() if name in used}
        program = Program(listed, ops[1:], tunables, is_in_place)
        deciding = (c for c in splits if c.level == tuning["SPLIT"] and c.node in part_counts)
        reasons = dict.fromkeys(
            self._condition_to_split(split, part_counts[split.node], tuning) for split in deciding
        )
        if tuning.get("ACROSS") and not reasons:
            return Scheduled(program, _condition_for_short_rows(stages))
        return Scheduled(program, " or ".join(reasons) or None)

    def _tiles(self, program: Program, listed: Listed) -> Iterator[Proposal]:
        graph = self._graph
        products = {n: graph.products[n] for n in reductions(graph) if n in graph.products}
        has_rows = any(isinstance(op, Loop) and op.once for op in program.ops)
        if "BM" in program.tunables and self._is_gpu:
            tiles = list(tilings.products_on_a_gpu(products, graph.results.values()))
        elif "BM" in program.tunables:
            tiles = list(tilings.products_on_a_cpu(products))
        else:
            tiles = [tilings.blocks(program) if self._is_gpu else Proposal({})]
        if not has_rows:
            yield from tiles
            return
        # Rows take a variant for each length, so they get only the tile that suits all calls.
        other = dict(tiles[-1].tuning)
        if "BM" in other:  # launches share their warps, and a product depends most on them
            other.setdefault("num_warps", self._defaults["num_warps"])
        warps = other["num_warps"] if "BM" in other else None
        for rows in tilings.rows(program, listed, warps):
            tuning = {**rows.tuning, **other} if warps else {**other, **rows.tuning}
            yield rows._replace(tuning=tuning, settled=("HOLD", "COLUMNS"))

    def _switches(self) -> Iterator[Proposal]:
        """The settings of the switches, from the most specialised to the most general."""
        tile: Tuning = {}
        if self._is_gpu and self._splittable and not any(c.is_along_rows for c in self._splittable):
            nodes = [each.node for each in self._splittable]
            if {"DEPTH", "WIDTH"} == set(self.schedule({}).program.tunables) - {"BLOCK", "TILE"}:
                yield from tilings.whole_columns(nodes)
                tile = tilings.deep_columns(nodes)
        for level in sorted({each.level for each in self._splittable}, reverse=True):
            yield Proposal({"SPLIT": level, "CHUNK": self._defaults["CHUNK"], **tile})
        if not self._is_gpu and len(reductions(self._graph)) <= _MAX_REDUCTIONS_ACROSS:
            yield Proposal({"ACROSS": 1})
        yield Proposal({})

    def proposals(self, listed: Listed) -> Iterator[Proposal]:
        for switch in self._switches():
            program, suits = self.schedule({**switch.tuning, "HOLD": 1})
            reason = suits or switch.suits
            if switch.tuning and not (reason and may_hold(reason)):
                continue
            common = dict(program.tunables)
            if self._is_gpu:
                common["num_warps"] = 8 if "COLUMNS" in common else 4
            for tile in self._tiles(program, listed):
                both = [each for each in (switch.suits, tile.suits) if each]
                if all(map(may_hold, both)):
                    tuning = {**common, **tile.tuning, **switch.tuning}
                    yield tile._replace(tuning=tuning, suits=" and ".join(both) or None)
