"""Accumulators in Triton: a block of them, folded after its loop, or the result of tl.dot."""

from collections.abc import Collection, Sequence

from kernmill_runtime.dtypes import DTYPES

from ...ops import Accumulator, Arithmetic, Definition, Load, Loop, Op, Program
from ..texts import Text, filled
from ..walk import Feed
from .blocks import BlockWalk
from .spellings import FOLDS, spell_number

_MIN_DOT_SIZE = 16


def _with_lanes(feed: Feed) -> list[str]:
    return [nest.loop.index for nest in (*feed.outside, *feed.inside) if nest.loop.lanes]


class ReductionWalk(BlockWalk):
    def __init__(self, program: Program, ops: Sequence[Op], is_shallow: bool) -> None:
        super().__init__(program, ops)
        self._is_shallow = is_shallow
        self._dots = {name: dot for name, feed in self.feeds.items() if (dot := self._dot_of(feed))}
        self._blocks: dict[str, str] = {}
        self.loads_zeros = bool(self._dots)
        for name, feed in self.feeds.items():
            is_folded = len(self._lanes_while_fed(name)) > len(self.lanes[name])
            self._blocks[name] = self.names.fresh(f"{name}_lanes") if is_folded else self.name(name)
            if name in self._dots:  # the left operand's axes, and the right one's, are in order
                _, columns, depth = _with_lanes(feed)
                self.order.remove(depth)
                self.order.insert(self.order.index(columns), depth)
        sums = [name for name, feed in self.feeds.items() if self.terms_per_carry(feed.accumulator)]
        self._carried = {name: self.names.fresh(f"{name}_carried") for name in sums}
        self._terms = {name: self.names.fresh(f"{name}_terms") for name in sums}

    def terms_per_carry(self, op: Accumulator) -> int | None:
        return None if self._is_shallow and op.name in self._dots else super().terms_per_carry(op)

    @property
    def uncarried_loops(self) -> list[Loop]:
        """The loops of products that are summed without compensation, and so must be short."""
        names = (name for name in self._dots if name not in self._carried)
        return [nest.loop for name in names for nest in self.feeds[name].inside]

    def _dot_of(self, feed: Feed) -> Arithmetic | None:
        term, lanes, op = self.made_by(feed.value, "multiply"), _with_lanes(feed), feed.accumulator
        if not term or (op.operation, op.dtype, len(lanes)) != ("add", "float32", 3):
            return None
        rows, columns, depth = lanes
        sides = {self.lanes.get(each) for each in term.operands}
        is_product = sides == {frozenset([rows, depth]), frozenset([columns, depth])}
        least = min(self.program.tunables[self.loops[each].lanes or ""] for each in lanes)
        fits = least >= _MIN_DOT_SIZE and self.lanes[op.name] == {rows, columns}
        return term if is_product and fits and feed.value in self.inlined else None

    def _lanes_while_fed(self, name: str) -> list[str]:
        return _with_lanes(self.feeds[name])[: 2 if name in self._dots else None]

    def _is_fed_once(self, name: str) -> bool:
        """Whether it gets just one block of its own shape, and so needs no initial value."""
        feed = self.feeds[name]
        is_whole = self.lanes.get(feed.value, frozenset()) >= self.lanes[name]
        return is_whole and name not in self._dots and all(each.loop.once for each in feed.inside)

    def stays_inlined(self, op: Definition) -> bool:
        return op in self._dots.values() or super().stays_inlined(op)

    def _starting_block(self, op: Accumulator, lanes: Collection[str]) -> str:
        with self.over(lanes):
            shape = ", ".join(map(self.count, self.axes))
        start = spell_number(self.start_of(op).value, op.dtype)
        return f"tl.full([{shape}], {start}, {self.type(op.dtype)})"

    def accumulator(self, op: Accumulator) -> None:
        if not self._is_fed_once(op.name):
            start = self._starting_block(op, self._lanes_while_fed(op.name))
            self.line(f"{self._blocks[op.name]} = {start}")
        if carried := self._carried.get(op.name):
            self.line(f"{carried} = {self._starting_block(op, self.lanes[op.name])}")
            self.line(f"{self._terms[op.name]} = 0")

    def carry_when_due(self, op: Accumulator) -> None:
        """Emitted after the terms of an iteration."""
        if op.name not in self._carried:
            return
        block, carried, terms = self._blocks[op.name], self._carried[op.name], self._terms[op.name]
        step = self.count(_with_lanes(self.feeds[op.name])[-1]) if op.name in self._dots else 1
        self.line(f"{terms} += {step}")
        with self.block(f"if {terms} >= {self.terms_per_carry(op)}:"):
            self.line(f"{terms} = 0")
            partial, lost = self._folded(op), self.names.fresh("lost")
            with self.over(self._lanes_while_fed(op.name)):
                folded = [each for each in self.axes if each not in self.lanes[op.name]]
                self.line(f"{carried}, {lost if folded else block} = carry({carried}, {partial})")
                if folded:  # the first lane takes the rounding error
                    lanes = (self.placed(f"tl.arange(0, {self.count(i)})", [i]) for i in folded)
                    first = f"{' + '.join(lanes)} == 0"
                    lost = self.placed(lost, self.lanes[op.name])
                    self.line(f"{block} = tl.where({first}, {lost}, 0.0)")

    def _dot(self, total: str, term: Arithmetic, lanes: Sequence[str]) -> None:
        """Products of 16-bit floats are exact in float32, so tensor cores get those as they are."""
        names = sorted(term.operands, key=lambda each: lanes[0] not in self.lanes[each])
        sources = [cast.operands[0] for name in names if (cast := self.made_by(name, "cast"))]
        are_halves = [self.dtypes[each] for each in sources] in (["float16"] * 2, ["bfloat16"] * 2)
        factors = []
        for name in sources if are_halves else names:
            with self.over(self.lanes[name]):
                text, is_zeroed = self.value(name).text, isinstance(self.definitions[name], Load)
                masked = text if is_zeroed else f"tl.where({self.mask(lanes[2:])}, {text}, 0.0)"
                factors.append(masked)
        precision = "" if are_halves else ', input_precision="ieee"'
        self.line(f"{total} = tl.dot({', '.join(factors)}, {total}{precision})")

    def accumulate(self, op: Accumulator, value: str) -> None:
        total = self._blocks[op.name]
        if op.name in self._dots:
            self._dot(total, self._dots[op.name], _with_lanes(self.feeds[op.name]))
            return
        with self.over(self._lanes_while_fed(op.name)):
            term = self.value(value)
            if folded := [each for each in self.axes if each not in self.lanes[op.name]]:
                identity = self.operand(self.start_of(op)).text
                term = Text(f"tl.where({self.mask(folded)}, {term.text}, {identity})")
        if self._is_fed_once(op.name):
            self.line(f"{total} = {term.text}")
        elif op.operation == "add":
            self.line(f"{total} += {term.text}")
        else:
            spelling = self.spelling(op.operation, op.dtype, op.dtype)
            self.line(f"{total} = {filled(spelling, [Text(total), term]).text}")

    def _folded(self, op: Accumulator) -> str:
        text, dtype = self._blocks[op.name], DTYPES[op.dtype]
        with self.over(self._lanes_while_fed(op.name)):
            places = [n for n, each in enumerate(self.axes) if each not in self.lanes[op.name]]
        for place in reversed(places):
            if op.operation != "add" and dtype.is_float:  # Triton's own would drop a NaN
                text = f"tl.reduce({text}, {place}, {op.operation})"
            else:
                text = f"{FOLDS[op.operation]}({text}, {place})"
            if dtype.size < 4:
                text += f".to({self.type(op.dtype)})"
        return text

    def complete(self, op: Accumulator) -> None:
        total = self._folded(op)
        if carried := self._carried.get(op.name):
            total += f" + {carried}"
        if total != self.name(op.name):
            self.line(f"{self.name(op.name)} = {total}")
