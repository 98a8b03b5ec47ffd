"""Accumulators in Triton: a block of them, folded after its loop, or the result of tl.dot."""

from collections.abc import Sequence

from kernmill_runtime.dtypes import DTYPES

from ...ops import Accumulator, Arithmetic, Definition, Load, Op, Program
from ..texts import Text, filled
from ..tree import Feed
from .blocks import Blocks
from .spellings import FOLDS, spell_number

_LEAST_FOR_A_DOT = 16


def _with_lanes(feed: Feed) -> list[str]:
    return [nest.loop.index for nest in (*feed.outside, *feed.inside) if nest.loop.lanes]


class Sums(Blocks):
    def __init__(self, program: Program, ops: Sequence[Op]) -> None:
        super().__init__(program, ops)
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

    def _dot_of(self, feed: Feed) -> Arithmetic | None:
        term, lanes, op = self.made_by(feed.value, "multiply"), _with_lanes(feed), feed.accumulator
        if not term or (op.operation, op.dtype, len(lanes)) != ("add", "float32", 3):
            return None
        rows, columns, depth = lanes
        sides = {self.lanes.get(each) for each in term.operands}
        is_product = sides == {frozenset([rows, depth]), frozenset([columns, depth])}
        least = min(self.program.tunables[self.loops[each].lanes or ""] for each in lanes)
        fits = least >= _LEAST_FOR_A_DOT and self.lanes[op.name] == {rows, columns}
        return term if is_product and fits and feed.value in self.inlined else None

    def _lanes_while_fed(self, name: str) -> list[str]:
        return _with_lanes(self.feeds[name])[: 2 if name in self._dots else None]

    def _is_fed_once(self, name: str) -> bool:
        """With a block of its own shape, so that it needs no starting value."""
        feed = self.feeds[name]
        is_whole = self.lanes.get(feed.value, frozenset()) >= self.lanes[name]
        return is_whole and name not in self._dots and all(each.loop.once for each in feed.inside)

    def stays_inlined(self, op: Definition) -> bool:
        return op in self._dots.values() or super().stays_inlined(op)

    def accumulator(self, op: Accumulator) -> None:
        if not self._is_fed_once(op.name):
            with self.over(self._lanes_while_fed(op.name)):
                shape = ", ".join(map(self.count, self.axes))
            start = spell_number(self.start_of(op).value, op.dtype)
            self.line(
                f"{self._blocks[op.name]} = tl.full([{shape}], {start}, {self.type(op.dtype)})"
            )

    def _dot(self, total: str, term: Arithmetic, lanes: Sequence[str]) -> None:
        """Products of 16-bit floats are exact in float32, so tensor cores get those as they are."""
        names = sorted(term.operands, key=lambda each: lanes[0] not in self.lanes[each])
        sources = [cast.operands[0] for name in names if (cast := self.made_by(name, "cast"))]
        is_narrow = [self.dtypes[each] for each in sources] in (["float16"] * 2, ["bfloat16"] * 2)
        factors = []
        for name in sources if is_narrow else names:
            with self.over(self.lanes[name]):
                text, is_zeroed = self.value(name).text, isinstance(self.definitions[name], Load)
                factors.append(
                    text if is_zeroed else f"tl.where({self.mask(lanes[2:])}, {text}, 0.0)"
                )
        precision = ', input_precision="ieee"' * (not is_narrow)
        self.line(f"{total} = tl.dot({', '.join(factors)}, {total}{precision})")

    def accumulate(self, op: Accumulator, value: str) -> None:
        total = self._blocks[op.name]
        if op.name in self._dots:
            self._dot(total, self._dots[op.name], _with_lanes(self.feeds[op.name]))
            return
        with self.over(self._lanes_while_fed(op.name)):
            term = self.value(value)
            if folded := [each for each in self.axes if each not in self.lanes[op.name]]:
                idle = self.operand(self.start_of(op)).text
                term = Text(f"tl.where({self.mask(folded)}, {term.text}, {idle})")
        if self._is_fed_once(op.name):
            self.line(f"{total} = {term.text}")
        elif op.operation == "add":
            self.line(f"{total} += {term.text}")
        else:
            spelling = self.spelling(op.operation, op.dtype, op.dtype)
            self.line(f"{total} = {filled(spelling, [Text(total), term]).text}")

    def fold(self, op: Accumulator) -> None:
        total, dtype = self._blocks[op.name], DTYPES[op.dtype]
        with self.over(self._lanes_while_fed(op.name)):
            places = [n for n, each in enumerate(self.axes) if each not in self.lanes[op.name]]
        for place in reversed(places):
            text = f"{FOLDS[op.operation]}({total}, {place})"
            if op.operation != "add" and dtype.is_float:  # Triton's own would drop a NaN
                text = f"tl.reduce({total}, {place}, {op.operation})"
            total = self.name(op.name)
            self.line(f"{total} = {text}" + f".to({self.type(op.dtype)})" * (dtype.size < 4))
