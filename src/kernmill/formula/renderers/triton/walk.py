"""Renders one launch as a Triton function.

Its parallel loops are the grid. A value is a block, with an axis for every loop among whose lanes
it differs. An accumulator is a block that is folded after its loop, or the result of tl.dot.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from kernmill_runtime.dtypes import DTYPES

from ...operations import is_narrow
from ...ops import (
    INDEX,
    NAME,
    Accumulator,
    Arithmetic,
    Constant,
    Definition,
    Load,
    Loop,
    Op,
    Program,
    Store,
)
from ..texts import Text, filled, wrapped
from ..walk import Feed, Nest, Walk
from .spellings import (
    FOLDS,
    RESERVED,
    ROUNDED_DIVISION,
    SHARED_DIVISION,
    spell_number,
    spellings_for,
)

_MIN_DOT_SIZE = 16
_MAX_TRIP_COUNT = "2 ** 31 - 2 ** 24"  # a block past the end must not overflow its index
_MAX_UNCOMPENSATED = 32768  # products, whose plain sum is still as accurate as a float16 can show


def _with_lanes(feed: Feed) -> list[str]:
    return [nest.loop.index for nest in (*feed.outside, *feed.inside) if nest.loop.lanes]


def _block_count(stop: str, lanes: str | None, cdiv: str) -> str:
    if lanes:
        return f"{cdiv}({stop}, {lanes})"
    return stop if re.fullmatch(r"\w+", stop) else f"({stop})"


class TritonWalk(Walk):
    reserved, inlines_loads = RESERVED, False

    def __init__(
        self, program: Program, ops: Sequence[Op], is_wide: bool, strides: bool, is_shallow: bool
    ) -> None:
        super().__init__(program, ops)
        self.spellings = spellings_for(program)
        self.grid = "1"
        self._is_wide, self._strides, self._is_shallow = is_wide, strides, is_shallow
        self._widening = ".to(tl.int64)" if is_wide else ""
        self._order = [index for index, loop in self.loops.items() if loop.lanes]  # of all axes
        self._axes: list[str] = []  # of the block that is being written
        self._masks: dict[tuple[str, ...], str] = {}
        self._masks.update(((index,), self.names.fresh(f"{index}_mask")) for index in self._order)
        self._held: set[Loop] = set()  # loops of one iteration, whose index is still in scope
        self._may_have_read = True  # since the last store
        loaded = {op.tensor for op in ops if isinstance(op, Load)}
        self._overwrites = program.is_in_place or not self.written.isdisjoint(loaded)

        self._dots = {name: dot for name, feed in self.feeds.items() if (dot := self._dot_of(feed))}
        self._blocks: dict[str, str] = {}
        for name, feed in self.feeds.items():
            is_folded = len(self._lanes_while_fed(name)) > len(self.lanes[name])
            self._blocks[name] = self.names.fresh(f"{name}_lanes") if is_folded else self.name(name)
            if name in self._dots:  # the left operand's axes, and the right one's, are in order
                _, columns, depth = _with_lanes(feed)
                self._order.remove(depth)
                self._order.insert(self._order.index(columns), depth)
        sums = [name for name, feed in self.feeds.items() if self.terms_per_carry(feed.accumulator)]
        self._carried = {name: self.names.fresh(f"{name}_carried") for name in sums}
        self._terms = {name: self.names.fresh(f"{name}_terms") for name in sums}
        self._starts = {index: self.names.fresh(f"{index}_start") for index in self._order}

    # Straight-line code.

    def type(self, dtype: str) -> str:
        """Indices take the type of the sizes, so no operation is spelled with theirs."""
        return "" if dtype == INDEX else DTYPES[dtype].triton_type

    @contextmanager
    def _over(self, lanes: Collection[str]) -> Iterator[None]:
        before, self._axes = self._axes, [each for each in self._order if each in lanes]
        yield
        self._axes = before

    def _placed(self, text: str, lanes: Collection[str]) -> str:
        if not lanes or len(lanes) == len(self._axes):
            return text
        return f"{text}[{', '.join(':' if each in lanes else 'None' for each in self._axes)}]"

    def variable(self, name: str) -> str:
        return self._placed(self.name(name), self.lanes.get(name, ()))

    def index(self, text: str) -> str:
        return super().index(text).replace("min(", "tl.minimum(")

    def _mask(self, lanes: Sequence[str]) -> str:
        """The mask of these loops. A combined mask is defined where it is first needed."""
        if (key := tuple(lanes)) not in self._masks:
            with self._over(lanes):
                joined = " & ".join(self._mask([each]) for each in lanes)
            self._masks[key] = self.names.fresh(f"{''.join(lanes)}_mask")
            self.line(f"{self._masks[key]} = {joined}")
        return self._placed(self._masks[key], lanes)

    def constant(self, op: Constant) -> Text:
        number = spell_number(op.value, op.dtype)
        if is_narrow(op.dtype):
            return Text(f"tl.full([], {number}, tl.float32).to({self.type(op.dtype)})")
        return Text(f"tl.full([], {number}, {self.type(op.dtype)})")

    def _operand(self, op: Constant) -> Text:
        """The text of a constant whose other operand is a tensor."""
        # Triton gives a Python number the tensor's dtype only for these, and not if subnormal.
        if op.dtype in ("float32", "int32") and not 0 < abs(op.value) < 2.0**-126:
            return Text.number(spell_number(op.value, op.dtype))
        return self.constant(op)

    def _is_shared(self, operand: str, op: Arithmetic) -> bool:
        return self.lanes.get(operand, frozenset()) < self.lanes[op.name]

    def arithmetic(self, op: Arithmetic) -> Text:
        spelling = self.spelling(op.operation, self.dtypes[op.operands[-1]], op.dtype)
        if spelling == ROUNDED_DIVISION and self._is_shared(op.operands[1], op):
            spelling = SHARED_DIVISION
        given = [self.definitions.get(each) for each in op.operands]
        has_tensor = not all(isinstance(each, Constant) for each in given)
        takes_numbers = has_tensor and spelling.startswith(("{0} ", "tl.where", "tl.m"))
        texts = [
            self._operand(each)
            if takes_numbers and isinstance(each, Constant)
            else self.value(name)
            for name, each in zip(op.operands, given, strict=True)
        ]
        return filled(spelling, texts)

    def stays_inlined(self, op: Definition) -> bool:
        with self._over(self.lanes[op.name]):
            return op in self._dots.values() or super().stays_inlined(op)

    def define(self, op: Definition) -> None:
        with self._over(self.lanes[op.name]):
            self.line(f"{self.name(op.name)} = {self.expression(op).text}")

    def _address(self, op: Load | Store) -> str:
        offset = self.index(op.offset)
        offset = f"({offset})" if "-" in offset else offset
        return self.name(op.tensor) if offset == "0" else f"{self.name(op.tensor)} + {offset}"

    def load(self, op: Load) -> Text:
        self._may_have_read, arguments = True, [self._address(op)]
        if self._axes:
            arguments.append(self._mask(self._axes))
            if self._dots and DTYPES[op.dtype].is_float:  # tl.dot adds the masked lanes too
                arguments.append("0.0")
        text = Text(f"tl.load({', '.join(arguments)})")
        return filled("{0} != 0", [text]) if op.dtype == "bool" else text

    def store(self, op: Store) -> None:
        if self._overwrites and self._may_have_read:
            self.line("tl.debug_barrier()  # other threads may not have read these places yet")
        self._may_have_read = False
        with self._over(self.lanes_of(op)):
            mask = [self._mask(self._axes)] if self._axes else []
            arguments = [self._address(op), self.value(op.value).text, *mask]
            self.line(f"tl.store({', '.join(arguments)})")

    # Accumulators.

    def terms_per_carry(self, op: Accumulator) -> int | None:
        return None if self._is_shallow and op.name in self._dots else super().terms_per_carry(op)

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

    def _starting_block(self, op: Accumulator, lanes: Collection[str]) -> str:
        with self._over(lanes):
            shape = ", ".join(map(self.count, self._axes))
        start = spell_number(self.start_of(op).value, op.dtype)
        return f"tl.full([{shape}], {start}, {self.type(op.dtype)})"

    def accumulator(self, op: Accumulator) -> None:
        if not self._is_fed_once(op.name):
            start = self._starting_block(op, self._lanes_while_fed(op.name))
            self.line(f"{self._blocks[op.name]} = {start}")
        if carried := self._carried.get(op.name):
            self.line(f"{carried} = {self._starting_block(op, self.lanes[op.name])}")
            self.line(f"{self._terms[op.name]} = 0")

    def _carry_when_due(self, op: Accumulator) -> None:
        """Emitted after the terms of an iteration."""
        if op.name not in self._carried:
            return
        block, carried, terms = self._blocks[op.name], self._carried[op.name], self._terms[op.name]
        step = self.count(_with_lanes(self.feeds[op.name])[-1]) if op.name in self._dots else 1
        self.line(f"{terms} += {step}")
        with self.block(f"if {terms} >= {self.terms_per_carry(op)}:"):
            self.line(f"{terms} = 0")
            partial, lost = self._folded(op), self.names.fresh("lost")
            with self._over(self._lanes_while_fed(op.name)):
                folded = [each for each in self._axes if each not in self.lanes[op.name]]
                self.line(f"{carried}, {lost if folded else block} = carry({carried}, {partial})")
                if folded:  # the first lane takes the rounding error
                    lanes = (self._placed(f"tl.arange(0, {self.count(i)})", [i]) for i in folded)
                    first = f"{' + '.join(lanes)} == 0"
                    lost = self._placed(lost, self.lanes[op.name])
                    self.line(f"{block} = tl.where({first}, {lost}, 0.0)")

    def _dot(self, total: str, term: Arithmetic, lanes: Sequence[str]) -> None:
        """Products of 16-bit floats are exact in float32, so tensor cores get those as they are."""
        names = sorted(term.operands, key=lambda each: lanes[0] not in self.lanes[each])
        sources = [cast.operands[0] for name in names if (cast := self.made_by(name, "cast"))]
        are_halves = [self.dtypes[each] for each in sources] in (["float16"] * 2, ["bfloat16"] * 2)
        factors = []
        for name in sources if are_halves else names:
            with self._over(self.lanes[name]):
                text, is_zeroed = self.value(name).text, isinstance(self.definitions[name], Load)
                masked = text if is_zeroed else f"tl.where({self._mask(lanes[2:])}, {text}, 0.0)"
                factors.append(masked)
        precision = "" if are_halves else ', input_precision="ieee"'
        self.line(f"{total} = tl.dot({', '.join(factors)}, {total}{precision})")

    def accumulate(self, op: Accumulator, value: str) -> None:
        total = self._blocks[op.name]
        if op.name in self._dots:
            self._dot(total, self._dots[op.name], _with_lanes(self.feeds[op.name]))
            return
        with self._over(self._lanes_while_fed(op.name)):
            term = self.value(value)
            if folded := [each for each in self._axes if each not in self.lanes[op.name]]:
                identity = self._operand(self.start_of(op)).text
                term = Text(f"tl.where({self._mask(folded)}, {term.text}, {identity})")
        if self._is_fed_once(op.name):
            self.line(f"{total} = {term.text}")
        elif op.operation == "add":
            self.line(f"{total} += {term.text}")
        else:
            spelling = self.spelling(op.operation, op.dtype, op.dtype)
            self.line(f"{total} = {filled(spelling, [Text(total), term]).text}")

    def _folded(self, op: Accumulator) -> str:
        text, dtype = self._blocks[op.name], DTYPES[op.dtype]
        with self._over(self._lanes_while_fed(op.name)):
            places = [n for n, each in enumerate(self._axes) if each not in self.lanes[op.name]]
        for place in reversed(places):
            if op.operation != "add" and dtype.is_float:  # Triton's own would drop a NaN
                text = f"tl.reduce({text}, {place}, {op.operation})"
            else:
                text = f"{FOLDS[op.operation]}({text}, {place})"
            if dtype.size < 4:
                text += f".to({self.type(op.dtype)})"
        return text

    def _complete(self, op: Accumulator) -> None:
        total = self._folded(op)
        if carried := self._carried.get(op.name):
            total += f" + {carried}"
        if total != self.name(op.name):
            self.line(f"{self.name(op.name)} = {total}")

    # Loops, and the launch.

    def _in_config_terms(self, text: str) -> str:
        """A bound that reads only sizes, as an expression of a config."""
        passed = {each.name: self.passed(each) for each in self.parameters}
        texts = {name: e if e.isidentifier() else f"({e})" for name, e in passed.items()}
        return NAME.sub(lambda found: texts.get(found[0], found[0]), text)

    def _enter(self, loop: Loop, start: str) -> None:
        name = self.name(loop.index)
        if not loop.lanes:
            self.line(f"{name} = {start}")
            return
        lanes = f"tl.arange(0, {self.count(loop.index)}){self._widening}"
        self.line(f"{name} = {lanes}" if start == "0" else f"{name} = {start} + {lanes}")
        self.line(f"{self._masks[loop.index,]} = {name} < {self.index(loop.stop)}")

    def _programs(self, stack: ExitStack, loops: Sequence[Loop]) -> None:
        """Maps the parallel loops to program ids. The last loop varies fastest."""
        blocks = (_block_count(self._in_config_terms(e.stop), e.lanes, "cdiv") for e in loops)
        self.grid = " * ".join(blocks)
        counts = [_block_count(self.index(e.stop), self.count(e.index), "tl.cdiv") for e in loops]
        number = f"tl.program_id(0){self._widening}"
        if self._strides:
            bounds = f"{number}, {' * '.join(counts)}, tl.num_programs(0)"
            number = self.names.fresh("program")
            stack.enter_context(self.block(f"for {number} in range({bounds}):"))
        for place, loop in enumerate(loops):
            digit = " // ".join([number, *counts[:place:-1]])
            if place:
                digit += f" % {counts[place]}"
            self._enter(loop, f"{digit} * {self.count(loop.index)}" if loop.lanes else digit)

    def loop(self, nest: Nest) -> None:
        loop, nests, masks, held = nest.loop, nest.together, self._masks.copy(), self._held.copy()
        self._may_have_read = True
        with ExitStack() as stack:
            if loop.parallel:
                self._programs(stack, [each.loop for each in nests])
            elif not loop.once:
                name = self._starts.get(loop.index, self.name(loop.index))
                bounds = ", ".join(self.index(e) for e in (loop.start, loop.stop, loop.lanes) if e)
                stack.enter_context(self.block(f"for {name} in range({bounds}):"))
                if loop.lanes:
                    self._enter(loop, name)
            elif loop not in held:
                self._enter(loop, "0")
                self._held.add(loop)
            self.walk(nests[-1].body)
            for op in self.fed_in(nest):
                self._carry_when_due(op)
        if not loop.once:  # what a Python loop defines is gone after it
            self._masks, self._held = masks, held
        self._may_have_read = True
        for op in self.completed_by(nest):
            self._complete(op)

    def function(self, entry: str) -> str:
        self.walk(self.items)
        declared = [self.name(each.name) for each in self.parameters]
        tunables = (each for each in self.program.tunables.items() if each[0] in self.uses)
        declared += (f"{self.name(name)}: tl.constexpr = {value}" for name, value in tunables)
        heading = wrapped(f"def {entry}(", declared, "):")
        return "\n".join(["@triton.jit", *heading, *(self.lines or ["    pass"])])

    def call(self) -> list[str]:
        """The launch's arguments. A size is passed as int32 unless it is cast."""
        widened = ((each, each.dtype == INDEX and self._is_wide) for each in self.parameters)
        return [f"int64({self.passed(p)})" if is_wide else self.passed(p) for p, is_wide in widened]

    def guards(self) -> list[str]:
        sizes, found = {*(each.name for each in self.parameters), *self.program.tunables}, []
        # The loops of products that are summed without compensation must be short.
        plain_dots = (self.feeds[name] for name in self._dots if name not in self._carried)
        uncompensated = [nest.loop for feed in plain_dots for nest in feed.inside]
        for loop in self.loops.values():
            stop = re.sub(r"^min\(.*, (.*)\)$", r"\1", loop.stop)  # of a part, that of the whole
            names = set(NAME.findall(stop))
            if loop.once:
                found.append(f"{self._in_config_terms(stop)} <= {loop.lanes}")
            elif loop in uncompensated:
                found.append(f"{self._in_config_terms(stop)} <= {_MAX_UNCOMPENSATED}")
            elif names and names <= sizes and not self._is_wide:
                found.append(f"{self._in_config_terms(stop)} < {_MAX_TRIP_COUNT}")
        return found
