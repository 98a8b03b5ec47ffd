"""The ways to run a graph that are worth building, and the program for each."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kernmill_runtime.signature import Signature

from ..language.graph import Graph, Node, ancestors
from ..ops import Barrier, Loop, Op, Program, reads
from ..sizes import ONE, Size, product
from .emission import Emitter, Style
from .fusion import plan, reductions
from .parameters import Parameters
from .placing import Placer, reduced_shape
from .stages import ROWS, Stage

Tuning = Mapping[str, int]

_FOR_A_CPU = {"BLOCK": 4096, "TILE": 32, "LANES": 64, "WIDTH": 2048, "BM": 6, "BN": 64}
_FOR_A_CPU |= {"SPLIT": 0, "CHUNK": 16384, "ACROSS": 0, "ROWS": 32}
_FOR_A_GPU = {"BLOCK": 2048, "TILE": 32, "ROWS": 1, "COLUMNS": 4096, "WIDTH": 128, "DEPTH": 16}
_FOR_A_GPU |= {"BM": 128, "BN": 128, "BK": 32, "SPLIT": 0, "CHUNK": 8192, "HOLD": 0}
_FOR_A_GPU |= {"RESULTS": 32, "PARTS": 128, "WIDE": 0, "num_warps": 4}
TUNABLES = {False: _FOR_A_CPU, True: _FOR_A_GPU}
SWITCHES = {
    "SPLIT": (0, 1, 2),
    "HOLD": (0, 1),
    "WIDE": (0, 1),
    "ACROSS": (0, 1),
}  # all others are counts

# On a GPU, a thread does best with 16 elements. Rows stay in registers where they fit one of these.
_HELD = tuple(1 << power for power in range(7, 15))
_THREADS_SHARE = 16
_LOOPED = {"ROWS": 1, "COLUMNS": 8192, "HOLD": 0, "num_warps": 16}
_ENOUGH_BLOCKS = {False: 64, True: 1024}  # to keep all cores, or all of a GPU, busy
_LEAST_ROWS = 64  # of a part of a column
_SHORT_ROW = 48
_SHORT = 64  # a reduction of this many elements is never cut


class Proposal(NamedTuple):
    tuning: Tuning
    constraint: str | None = None


class Scheduled(NamedTuple):
    program: Program
    suits: str | None


class _Cuttable(NamedTuple):
    node: Node
    is_along_rows: bool

    @property
    def level(self) -> int:
        """Of SPLIT. Rows have the highest, since to cut them costs their fusion."""
        return 2 if self.is_along_rows and product(self.node.shape) != ONE else 1


def _are_short(stages: Sequence[Stage]) -> str | None:
    nests = (nest for s in stages if s.kind == ROWS and s.outer for nest in s.nests)
    lengths = dict.fromkeys(product(each.extent for each in nest) for nest in nests)
    if any((length.constant or 0) >= _SHORT_ROW for length in lengths):
        return None
    return " and ".join(f"{length} < {_SHORT_ROW}" for length in lengths) or None


def _row_tilings(program: Program) -> Iterator[Tuning]:
    """From the shortest rows on. Rows of a fixed length need only one."""
    lengths = [op.stop for op in program.ops if isinstance(op, Loop) and op.once]
    if not lengths:
        yield {}
        return
    longest = max((int(each) for each in lengths if each.isdigit()), default=0)
    for columns in (each for each in _HELD if each >= longest):
        rows = max(2048 // columns, 1)
        warps = min(rows * columns // (32 * _THREADS_SHARE), 16)
        yield {"ROWS": rows, "COLUMNS": columns, "HOLD": 1, "num_warps": warps}
        if all(map(str.isdigit, lengths)):
            return
    yield _LOOPED


class Scheduler:
    def __init__(
        self, graph: Graph, signature: Signature, types: Mapping[str, str], is_gpu: bool
    ) -> None:
        self._graph, self._signature, self._types, self._is_gpu = graph, signature, types, is_gpu
        placer = Placer(graph, {}, {})
        self._cuttable = [
            _Cuttable(node, placer.runs_along_rows(node))
            for node in reductions(graph)
            if node not in graph.products
            and (product(reduced_shape(node)).constant or _SHORT + 1) > _SHORT
        ]

    def _parts(self, cut: _Cuttable, tuning: Tuning) -> Size:
        length, results = product(reduced_shape(cut.node)), product(cut.node.shape)
        least = tuning["CHUNK"] if cut.is_along_rows else _LEAST_ROWS
        blocks = (
            results if cut.is_along_rows else Size.opaque(f"cdiv({results}, {tuning['WIDTH']})")
        )
        most = Size.opaque(f"{_ENOUGH_BLOCKS[self._is_gpu]} // max({blocks}, 1)")
        return Size.opaque(f"max(min({length // least}, {most}), 1)")

    def _pays(self, cut: _Cuttable, parts: Size, tuning: Tuning) -> str:
        results, work = product(cut.node.shape), product(cut.node.operands[0].shape)
        if cut.level == 2:
            return f"{parts} > 1 and {results} < {_ENOUGH_BLOCKS[self._is_gpu] // 8}"
        return f"{parts} > 1 and {work} >= {(2 if self._is_gpu else 8) * tuning['CHUNK']}"

    def schedule(self, given: Tuning) -> Scheduled:
        """Tunables that are not given have their usual values. Raises MisuseError."""
        graph, signature = self._graph, self._signature
        tuning = {name: given.get(name, usual) for name, usual in TUNABLES[self._is_gpu].items()}
        cuts = [each for each in self._cuttable if each.level <= tuning["SPLIT"]]
        parts = {cut.node: self._parts(cut, tuning) for cut in cuts}
        parts = {node: count for node, count in parts.items() if count != ONE}
        aliases = {
            t.name: (t.name,) if t.role == "update" else t.in_place for t in signature.written
        }
        parameters = Parameters(signature, self._types, graph.sizes, tuning)
        stages, workspace = plan(graph, parts, aliases, parameters.names, packs=not self._is_gpu)
        for name, (dtype, elements) in workspace.items():
            parameters.add_workspace(name, dtype, elements)
        for count in parts.values():
            parameters.add_parts(count)
        style, ops = (
            Style(self._is_gpu, bool(tuning.get("HOLD")), bool(tuning.get("ACROSS"))),
            list[Op](),
        )
        for stage in stages:
            ops += [Barrier(), *Emitter(stage, style, parameters, graph.names).ops()]
        used = {name for op in ops for name in reads(op)}
        listed = [each for each in parameters.listed if each.name in used]
        is_in_place = any(each.in_place for each in signature.written)
        program = Program(
            listed, ops[1:], {k: v for k, v in tuning.items() if k in used}, is_in_place
        )
        deciding = (c for c in cuts if c.level == tuning["SPLIT"] and c.node in parts)
        reasons = dict.fromkeys(self._pays(cut, parts[cut.node], tuning) for cut in deciding)
        if tuning.get("ACROSS") and not reasons:
            return Scheduled(program, _are_short(stages))
        return Scheduled(program, " or ".join(reasons) or None)

    def _products(self) -> Iterator[Proposal]:
        """As much of the result as the registers hold."""
        products = [node for node in reductions(self._graph) if node in self._graph.products]
        size = 8 if any(node.dtype.endswith("64") for node in products) else 4
        if self._is_gpu:
            operands = ancestors(*(node.operands[0] for node in products))
            is_narrow = all(
                n.dtype.endswith("float16") for n in operands if n.operation == "tensor"
            )
            if is_narrow and len(products) == 1:
                yield Proposal({"BM": 128, "BN": 128, "BK": 64, "num_warps": 8})
            else:
                yield Proposal({"BM": 128 if is_narrow else 64, "BN": 64})
            return
        for width, rows, vectors in ((64, 6, 4), (32, 6, 2), (16, 4, 2)):
            tile = {"BM": max(rows // len(products), 2), "BN": vectors * width // size}
            yield Proposal(tile, f"target.vector_bytes == {width}")

    def proposals(self) -> Iterator[Proposal]:
        """The more special come first."""
        levels = sorted({each.level for each in self._cuttable}, reverse=True)
        special = [{"SPLIT": level, "CHUNK": TUNABLES[self._is_gpu]["CHUNK"]} for level in levels]
        for switches in (*special, *([] if self._is_gpu else [{"ACROSS": 1}]), {}):
            program, suits = self.schedule({**switches, "HOLD": 1})
            if switches and not suits:
                continue
            common = {**program.tunables, **switches}
            if self._is_gpu:
                common["num_warps"] = 8 if "COLUMNS" in common else 4
            for tile, constraint in self._products() if "BM" in common else [Proposal({})]:
                for rows in _row_tilings(program):
                    yield Proposal({**common, **tile, **rows}, constraint)
