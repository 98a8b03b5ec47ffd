"""Orders a graph's operations, and writes a program's words. engine/program.h has the layout."""

import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..programs import VERSION
from .graph import ERROR, UNKNOWN, Graph, Node, Op

_WIDEST_BITS = 119  # of an integer in a register, besides its sign
_REGISTER_BYTES, _LONGEST_SERIES = 16, (1 << 15) - 1
_INTEGER, _FLOAT, _WIDE, _ERROR, _UNKNOWN = range(5)  # as `enum km_kind` in engine/numbers.h


class Register(NamedTuple):
    """In a record, the register that holds a node's value."""

    node: Node


class Stage(NamedTuple):
    """What the engine evaluates in one go. It passes if all of these hold."""

    condition: Node  # is true
    counts: Sequence[Node] = ()  # are integers that are not negative
    values: Sequence[Node] = ()  # have not failed
    follows_previous: bool = False  # it runs only after the stage before it has run

    @property
    def nodes(self) -> list[Node]:
        return [self.condition, *self.counts, *self.values]


class StageNumber(NamedTuple):
    """In a record, one of the program's stages."""

    number: int


def registers(nodes: Sequence[Node]) -> list[Register]:
    return [*map(Register, nodes)]


def _constant_words(value: float) -> tuple[int, ...]:
    if isinstance(value, float):
        return struct.unpack("<4i", struct.pack("<dq", value, _FLOAT))
    if value.bit_length() > _WIDEST_BITS:
        return 0, 0, _UNKNOWN, 0
    tag = _INTEGER if -(1 << 63) <= value < 1 << 63 else value >> 64 << 8 | _WIDE
    return struct.unpack("<4i", struct.pack("<Qq", value % (1 << 64), tag))


def _set_bits(mask: int) -> Iterator[int]:
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


def _in_series(graph: Graph, nodes: Sequence[Node]) -> list[list[Node]]:
    """Orders a block's nodes into long series with one operation, which the engine runs fastest."""
    users: dict[Node, list[Node]] = {node: [] for node in nodes}
    waiting: dict[Node, int] = {}  # how many of its operands are not computed yet
    ready: dict[Op, list[Node]] = {}
    for node in nodes:
        op, operands = graph.operations[node]
        own = [operand for operand in operands if operand in users]
        for operand in own:
            users[operand].append(node)
        waiting[node] = len(own)
        if not own:
            ready.setdefault(op, []).append(node)
    ordered, left = [], Counter(graph.operations[node].op for node in nodes)
    while ready:
        op = max(ready, key=lambda each: len(ready[each]) / left[each])
        for node in ready[op]:  # which grows meanwhile
            for user in users[node]:
                waiting[user] -= 1
                if not waiting[user]:
                    ready.setdefault(graph.operations[user].op, []).append(user)
        left[op] -= len(ready[op])
        ordered.append(ready.pop(op))
    return ordered


class Encoder:
    """Operations that the same stages need form a block, which runs at most once in a call."""

    def __init__(self, graph: Graph, stages: Sequence[Stage], first: int, inputs: int) -> None:
        """The `first` stages run in every call, in their order and before any other."""
        self._graph, self._stages, self._inputs = graph, stages, inputs
        self.users = graph.users([stage.nodes for stage in stages])
        self._constants = [n for n in graph.constants if self.users[n] or n == graph.zero]
        followers = sum(stage.follows_previous << n for n, stage in enumerate(stages))
        blocks: dict[int, list[Node]] = {}
        for node in graph.operations:
            if mask := self.users[node]:
                while added := mask << 1 & followers & ~mask:
                    mask |= added  # these find it computed, whether they need it or not
                blocks.setdefault(mask & -mask if mask % (1 << first) else mask, []).append(node)
        # An operand is needed by all the stages that need its user, so its block sorts earlier.
        masks = sorted(blocks, key=lambda mask: -mask.bit_count())
        self._blocks = [_in_series(graph, blocks[mask]) for mask in masks]
        self._series = [series for block in self._blocks for series in block]
        self._computed = [node for series in self._series for node in series]
        ordered = [ERROR, UNKNOWN, *self._constants, *self._computed]
        self._registers = graph.inputs | {node: inputs + n for n, node in enumerate(ordered)}
        self._blocks_of: list[list[int]] = [[] for _ in stages]
        for number, mask in enumerate(masks):
            for stage in _set_bits(mask & ~(mask << 1 & followers)):
                self._blocks_of[stage].append(number)
        self._words: list[int] = []
        self._lists: dict[tuple[int, ...], int] = {}

    def register(self, node: Node) -> int:
        """-1 if no stage needs the node."""
        return self._registers.get(node, -1)

    def _needing_checks(self, nodes: Sequence[Node]) -> list[Register]:
        constants = self._graph.constants
        return registers(
            [n for n in dict.fromkeys(nodes) if not 0 <= constants.get(n, -1) < 1 << 63]
        )

    def _fields(self, record: Any) -> list[int]:
        """A tuple's fields follow each other. A list is stored apart, and its offset here."""
        if isinstance(record, int):
            return [record]
        if isinstance(record, Register):
            return [self._registers[record.node]]
        if isinstance(record, StageNumber):
            condition, counts, values, _ = self._stages[record.number]
            checked = map(self._needing_checks, (counts, values))
            return self._fields((self._blocks_of[record.number], Register(condition), *checked))
        words = [word for item in record for word in self._fields(item)]
        if isinstance(record, tuple):
            return words
        if (stored := (len(record), *words)) not in self._lists:
            self._lists[stored] = len(self._words)
            self._words += stored
        return [self._lists[stored]]

    def _instruction(self, node: Node, series_length: int) -> tuple[int, ...]:
        op, operands = self._graph.operations[node]
        offsets = [_REGISTER_BYTES * self._registers[each] for each in (*operands, operands[0])[:3]]
        return op | min(series_length, _LONGEST_SERIES) << 16, *offsets

    def encode(self, header: tuple[Any, ...], header_words: int) -> bytes:
        """`header` has the fields of a `km_program` that follow `blocks`."""
        graph, self._words = self._graph, [0] * header_words
        constants: list[tuple[int, ...]] = [(0, 0, _ERROR, 0), (0, 0, _UNKNOWN, 0)]
        constants += [_constant_words(graph.constants[node]) for node in self._constants]
        code = [
            self._instruction(node, len(series) - position)
            for series in self._series
            for position, node in enumerate(series)
        ]
        blocks, start = [], 0
        for block in self._blocks:
            blocks.append((start, start := start + sum(map(len, block))))
        fields = self._fields((self._inputs, constants, code, blocks, *header))
        self._words[:header_words] = VERSION, len(self._words), *fields
        return struct.pack(f"<{len(self._words)}i", *self._words)
