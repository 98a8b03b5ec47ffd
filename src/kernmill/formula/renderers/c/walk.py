"""Renders one launch as a C function: plain loops for OpenMP and the compiler's vectoriser.

A loop with lanes is strip-mined into blocks. Within a block, each run of straight-line code gets a
loop over the lanes, and a value that outlives its run is an array.
"""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import NamedTuple

from kernmill_runtime.dtypes import DTYPES

from ...operations import FUNCTIONS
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
    Tensor,
    reads,
)
from ..texts import ATOM, Text, filled, wrapped
from ..walk import Item, Nest, Walk, flattened
from .spellings import RESERVED, SPELLINGS, spell_number

_MIN_PARALLEL_WORK = 400_000  # operations on elements, which take about 10 microseconds
_COST_OF_A_FUNCTION = 16


def _trip_count(loop: Loop, sizes: Collection[str]) -> list[str]:
    """The loop's iterations as a factor, if known. From `part * share` on, they are `share`."""
    iterations = loop.stop if loop.start == "0" else loop.start.partition(" * ")[2]
    if not iterations or not all(name in sizes for name in NAME.findall(iterations)):
        return []
    return [iterations if re.fullmatch(r"[\w *]+", iterations) else f"({iterations})"]


def _costs(items: Sequence[Item], sizes: Collection[str]) -> Iterator[tuple[list[str], int]]:
    """For each operation, the factors of how often it runs, and what it costs."""
    for item in items:
        if isinstance(item, Nest):
            own = _trip_count(item.loop, sizes)
            yield from ((own + factors, cost) for factors, cost in _costs(item.body, sizes))
        else:
            is_costly = isinstance(item, Arithmetic) and item.operation in (*FUNCTIONS, "power")
            yield [], _COST_OF_A_FUNCTION if is_costly else 1


def _condition_for_threads(nest: Nest, sizes: Collection[str]) -> str:
    """When a parallel loop has enough work to pay for threads. Only the deepest loops count."""
    costs = list(_costs([nest], sizes)) or [(["0"], 1)]
    deepest = max((factors for factors, _ in costs), key=len)
    each = sum(cost for factors, cost in costs if len(factors) == len(deepest))
    return f"{' * '.join(deepest)} > {_MIN_PARALLEL_WORK // each}"


class _Carry(NamedTuple):
    """The names of the variables that keep a long sum accurate."""

    carried: str  # the total of the earlier runs
    terms: str  # how many each lane has added since the last carry
    has_carried: str


class CWalk(Walk):
    spellings, reserved = SPELLINGS, RESERVED

    def __init__(self, program: Program, ops: Sequence[Op]) -> None:
        self._has_blocks = any(isinstance(op, Loop) and op.parallel and op.lanes for op in ops)
        super().__init__(program, ops)
        self._starts = {index: self.names.fresh(f"{index}_start") for index in self.loops}
        self._ends = {index: self.names.fresh(f"{index}_end") for index in self.loops}
        self._lane = self.names.fresh("lane")
        self._open: list[str] = []  # the loops whose blocks this is in, the widest last
        self._arrays: dict[str, tuple[str, list[str]]] = {}  # each with the loops that index it
        self._is_whole = False  # whether those blocks are known to have all of their lanes
        self._carries = {
            name: _Carry(*(self.names.fresh(f"{name}_{field}") for field in _Carry._fields))
            for name, feed in self.feeds.items()
            if self.terms_per_carry(feed.accumulator)
        }

    def has_lanes(self, nest: Nest) -> bool:
        """Only parallel loops get lanes or, if none of those has any, the innermost loops."""
        is_leaf = not any(isinstance(item, Nest) for item in nest.body)
        return bool(nest.loop.lanes) and (nest.loop.parallel or (is_leaf and not self._has_blocks))

    def type(self, dtype: str) -> str:
        return {INDEX: "int64_t", "float16": "uint16_t"}.get(dtype) or DTYPES[dtype].c

    def index(self, text: str) -> str:
        return super().index(text).replace("//", "/").replace("min(", "minimum_i64(")

    def _element(self, array: str, indices: Sequence[str]) -> str:
        return array + "".join(f"[{self.name(i)} - {self._starts[i]}]" for i in indices)

    def variable(self, name: str) -> str:
        return self._element(*self._arrays.get(name, (self.name(name), [])))

    def constant(self, op: Constant) -> Text:
        return Text.number(spell_number(op.value, op.dtype))

    def load(self, op: Load) -> Text:
        return Text(f"{self.name(op.tensor)}[{self.index(op.offset)}]")

    def arithmetic(self, op: Arithmetic) -> Text:
        """C computes short integers as int, and NumPy wraps them."""
        text, result = super().arithmetic(op), DTYPES[op.dtype]
        is_promoted = result.is_integer and result.size < 4 and op.operation != "cast"
        return filled(f"({result.c}){{0}}", [text]) if is_promoted and text.binding < ATOM else text

    def define(self, op: Definition) -> None:
        declared = "" if op.name in self._arrays else f"{self.type(op.dtype)} "
        self.line(f"{declared}{self.variable(op.name)} = {self.expression(op).text};")

    def store(self, op: Store) -> None:
        self.line(f"{self.name(op.tensor)}[{self.index(op.offset)}] = {self.value(op.value).text};")

    def _declare(self, name: str, array: str, indices: list[str]) -> None:
        self._arrays[name] = array, indices
        sizes = "".join(f"[{self.count(index)}]" for index in indices)
        self.line(f"{self.type(self.dtypes[name])} {array}{sizes};")

    def _is_folded(self, op: Accumulator) -> bool:
        """Whether it has a partial result for each lane of the loop that feeds it."""
        return self.has_lanes(self.feeds[op.name].inside[-1])

    def _folded(self, op: Accumulator) -> str:
        array, (index,) = self._arrays[op.name]
        return f"fold_{op.operation}_{DTYPES[op.dtype].short}({array}, {self.count(index)})"

    def _reset_lanes(self, op: Accumulator) -> None:
        (array, (index,)), lane = self._arrays[op.name], self._lane
        with self.block(f"for (int {lane} = 0; {lane} < {self.count(index)}; {lane}++)"):
            self.line(f"{array}[{lane}] = {self.constant(self.start_of(op)).text};")

    def accumulator(self, op: Accumulator) -> None:
        if self._is_folded(op):
            index = self.feeds[op.name].inside[-1].loop.index
            self._declare(op.name, self.names.fresh(f"{op.name}_lanes"), [index])
            self._reset_lanes(op)
        else:
            self.define(Constant(op.name, op.dtype, self.start_of(op).value))

    def terms_per_carry(self, op: Accumulator) -> int | None:
        """Runs are longer where each lane has its own total, since a carry then visits them all."""
        terms = super().terms_per_carry(op)
        return 2 * terms if terms and self._has_blocks else terms

    def _start_carries(self, op: Accumulator) -> None:
        carried, terms, has_carried = self._carries[op.name]
        sizes = "".join(f"[{self.count(index)}]" for index in self._open)
        self.line(f"{self.type(op.dtype)} {carried}{sizes};")
        self.line(f"int {terms} = 0, {has_carried} = 0;")

    def _carry_when_due(self, op: Accumulator) -> None:
        """Emitted before a run of terms, so that a short sum never touches its second total."""
        carried, terms, has_carried = self._carries[op.name]
        carry, total = f"carry_{DTYPES[op.dtype].short}", self._element(carried, self._open)
        with self.block(f"if ({terms} >= {self.terms_per_carry(op)}) {{", "}"):
            with self.block(f"if (!{has_carried}) {{", "}"), self._each_lane(self._open):
                self.line(f"{total} = 0;")
            self.line(f"{terms} = 0;")
            self.line(f"{has_carried} = 1;")
            if self._is_folded(op):
                lost = self.names.fresh("lost")
                self.line(f"{self.type(op.dtype)} {lost} = {carry}(&{total}, {self._folded(op)});")
                self._reset_lanes(op)
                self.line(f"{self._arrays[op.name][0]}[0] = {lost};")
            else:
                with self._each_lane(self._open):
                    partial = self.variable(op.name)
                    self.line(f"{partial} = {carry}(&{total}, {partial});")

    def _complete(self, op: Accumulator) -> None:
        if self._is_folded(op):
            self.line(f"{self.type(op.dtype)} {self.name(op.name)} = {self._folded(op)};")
            del self._arrays[op.name]
        if op.name in self._carries:
            carried, _, has_carried = self._carries[op.name]
            with self.block(f"if ({has_carried}) {{", "}"), self._each_lane(self._open):
                self.line(f"{self.variable(op.name)} += {self._element(carried, self._open)};")

    def accumulate(self, op: Accumulator, value: str) -> None:
        total, dtype = self.variable(op.name), DTYPES[op.dtype]
        term = self.made_by(value, "multiply")
        if op.operation != "add":
            self.line(f"{total} = {op.operation}_{dtype.short}({total}, {self.value(value).text});")
        elif dtype.is_float and term and value in self.inlined:
            factors = ", ".join(self.value(each).text for each in term.operands)
            self.line(f"{total} = fused_{dtype.short}({factors}, {total});")
        else:
            self.line(f"{total} += {self.value(value).text};")

    def _for_loop(
        self, name: str, start: str, stop: str, step: str = ""
    ) -> AbstractContextManager[None]:
        advance = f"{name} += {step}" if step else f"{name}++"
        return self.block(f"for (int64_t {name} = {start}; {name} < {stop}; {advance}) {{", "}")

    @contextmanager
    def _each_lane(self, indices: Sequence[str], depth: int | None = None) -> Iterator[None]:
        """Opens the loops over the lanes of these blocks, or only the first `depth` of them."""
        with ExitStack() as stack:
            for index in indices[:depth]:
                start = self._starts[index]
                end = f"{start} + {self.count(index)}" if self._is_whole else self._ends[index]
                if index == indices[-1]:
                    self.line("#pragma omp simd")
                elif self._is_whole:
                    self.line("#pragma GCC unroll 16")
                stack.enter_context(self._for_loop(self.name(index), start, end))
            yield

    def _run(self, ops: Sequence[Item], indices: Sequence[str]) -> None:
        """Emits straight-line code. What is the same in all lanes is hoisted out of their loop."""
        if not indices:
            super().walk(ops)
            return
        early = itertools.takewhile(lambda op: not isinstance(op, Store), ops)
        values = (op for op in early if isinstance(op, Definition))
        before = [op for op in values if self.lanes[op.name].isdisjoint(indices)]
        super().walk(before)
        rest = [op for op in ops if op not in before]
        if any(not isinstance(op, Definition) or op.name not in self.inlined for op in rest):
            with self._each_lane(indices, depth=1):
                self._run(rest, indices[1:])

    def walk(self, items: Sequence[Item]) -> None:
        if not self._open:
            super().walk(items)
            return
        runs = [list(run) for _, run in itertools.groupby(items, lambda i: isinstance(i, Nest))]
        for place, run in enumerate(runs):
            if isinstance(run[0], Nest):
                super().walk(run)
                continue
            rest = [item for each in runs[place + 1 :] for item in each]
            later = {name for op in flattened(rest) for name in reads(op)}
            for op in run:
                if isinstance(op, Definition) and op.name in later and op.name not in self.inlined:
                    indices = [each for each in self._open if each in self.lanes[op.name]]
                    self._declare(op.name, self.name(op.name), indices)
            self._run(run, self._open)

    def _full_or_partial_tile(self, items: Sequence[Item]) -> None:
        """Emits a version for full tiles, whose constant size keeps accumulators in registers."""
        tests = (f"{self._ends[i]} - {self._starts[i]} == {self.count(i)}" for i in self._open)
        with self.block(f"if ({' && '.join(tests)}) {{"):
            self._is_whole = True
            self.walk(items)
        with self.block("} else {", "}"):
            self._is_whole = False
            self.walk(items)

    def _enter(self, stack: ExitStack, nests: Sequence[Nest]) -> None:
        blocked = [nest.loop for nest in nests if self.has_lanes(nest)]
        for loop in (nest.loop for nest in nests):
            name = self._starts[loop.index] if loop in blocked else self.name(loop.index)
            start, stop = self.index(loop.start), self.index(loop.stop)
            step = self.count(loop.index) if loop in blocked else ""
            stack.enter_context(self._for_loop(name, start, stop, step))
        for loop in blocked:
            whole = f"{self._starts[loop.index]} + {self.count(loop.index)}"
            end = f"minimum_i64({whole}, {self.index(loop.stop)})"
            self.line(f"int64_t {self._ends[loop.index]} = {end};")
        if blocked:
            blocked.sort(key=lambda loop: self.program.tunables[loop.lanes or ""])
            self._open = [loop.index for loop in blocked]
            stack.callback(self._open.clear)

    def _whole_blocks_first(self, nest: Nest, first: str, end: str) -> None:
        """Whole blocks get a loop of their own, through which the lanes can stay in registers."""
        index = nest.loop.index
        start, lanes = self._starts[index], self.count(index)
        self.line(f"int64_t {start} = {first};")
        self._open, self._is_whole = [index], True
        with self.block(f"for (; {start} + {lanes} <= {end}; {start} += {lanes}) {{", "}"):
            self.walk(nest.body)
        self._is_whole = False
        with self.block(f"if ({start} < {end}) {{", "}"):
            self.walk(nest.body)
        self._open = []

    def _loop_in_runs(self, nest: Nest, sums: Sequence[Accumulator]) -> None:
        """Cuts a loop that feeds these sums into runs, and carries between the runs."""
        loop, has_lanes = nest.loop, self.has_lanes(nest)
        first, end = self.names.fresh(f"{loop.index}_run"), self._ends[loop.index]
        length = str(min(filter(None, map(self.terms_per_carry, sums))))
        iterations, stop = f"{end} - {first}", self.index(loop.stop)
        if has_lanes:
            length += f" * {self.count(loop.index)}"
            iterations = f"({iterations} - 1) / {self.count(loop.index)} + 1"
        with self._for_loop(first, self.index(loop.start), stop, length):
            self.line(f"int64_t {end} = minimum_i64({first} + {length}, {stop});")
            for op in sums:
                self._carry_when_due(op)
                self.line(f"{self._carries[op.name].terms} += {iterations};")
            if has_lanes:
                self._whole_blocks_first(nest, first, end)
            else:
                with self._for_loop(self.name(loop.index), first, end):
                    self.walk(nest.body)

    def loop(self, nest: Nest) -> None:
        loop, nests = nest.loop, nest.together
        around_terms = (n for feed in self.feeds.values() for n in (*feed.outside, *feed.inside))
        sums = any(nest is each for each in around_terms)
        if loop.parallel:
            sizes = [*self.program.tunables, *(each.name for each in self.parameters)]
            collapse = f" collapse({len(nests)})" if nests[1:] else ""
            condition = self.index(_condition_for_threads(nest, sizes))
            self.line(f"#pragma omp parallel for{collapse} if ({condition})")
        elif self.has_lanes(nest) and not sums:  # it needs no blocks
            self.line("#pragma omp simd")
            start, stop = self.index(loop.start), self.index(loop.stop)
            with self._for_loop(self.name(loop.index), start, stop):
                self.walk(nest.body)
            return
        for op in self.completed_by(nest):
            if op.name in self._carries:
                self._start_carries(op)
        if carrying := [op for op in self.fed_in(nest) if op.name in self._carries]:
            self._loop_in_runs(nest, carrying)
        else:
            with ExitStack() as stack:
                self._enter(stack, nests)
                is_tile = loop.parallel and sums and len(self._open) > 1
                (self._full_or_partial_tile if is_tile else self.walk)(nests[-1].body)
        for op in self.completed_by(nest):
            self._complete(op)

    def function(self, entry: str) -> str:
        self.walk(self.items)
        declared = []
        for each in self.parameters:
            pointer = "*" if isinstance(each, Tensor) else ""
            const = "const " if pointer and each.name not in self.written else ""
            declared.append(f"{const}{self.type(each.dtype)} {pointer}{self.name(each.name)}")
        heading = wrapped(f"void {entry}(", declared or ["void"], ") {")
        return "\n".join([*heading, *self.lines, "}"])
