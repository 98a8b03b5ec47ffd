"""One launch as a C function: plain loops, which OpenMP shares out and the compiler vectorises.

A loop with lanes is cut into blocks. Within a block, each run of straight code gets a loop over the
lanes, and a value that outlives its run is an array.
"""

import itertools
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack

from kernmill_runtime.dtypes import DTYPES

from ...ops import (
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
from ..tree import Item, Nest, flattened
from ..walk import Walk
from .spellings import RESERVED, SPELLINGS, spell_number, spell_type
from .threads import is_large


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

    def has_lanes(self, nest: Nest) -> bool:
        """Those of parallel loops come first, and else an innermost loop keeps its own."""
        is_leaf = not any(isinstance(item, Nest) for item in nest.body)
        return bool(nest.loop.lanes) and (nest.loop.parallel or (is_leaf and not self._has_blocks))

    def type(self, dtype: str) -> str:
        return spell_type(dtype)

    def index(self, text: str) -> str:
        return super().index(text).replace("//", "/").replace("min(", "minimum_i64(")

    def variable(self, name: str) -> str:
        array, indices = self._arrays.get(name, (self.name(name), []))
        return array + "".join(f"[{self.name(i)} - {self._starts[i]}]" for i in indices)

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
        declared = f"{self.type(op.dtype)} " * (op.name not in self._arrays)
        self.line(f"{declared}{self.variable(op.name)} = {self.expression(op).text};")

    def store(self, op: Store) -> None:
        self.line(f"{self.name(op.tensor)}[{self.index(op.offset)}] = {self.value(op.value).text};")

    def _declare(self, name: str, array: str, indices: list[str]) -> None:
        self._arrays[name] = array, indices
        sizes = "".join(f"[{self.count(index)}]" for index in indices)
        self.line(f"{self.type(self.dtypes[name])} {array}{sizes};")

    def accumulator(self, op: Accumulator) -> None:
        start, feeding = self.constant(self.start_of(op)).text, self.feeds[op.name].inside[-1]
        if self.has_lanes(feeding):
            array, lane, index = (
                self.names.fresh(f"{op.name}_lanes"),
                self._lane,
                feeding.loop.index,
            )
            self._declare(op.name, array, [index])
            with self.block(f"for (int {lane} = 0; {lane} < {self.count(index)}; {lane}++)"):
                self.line(f"{array}[{lane}] = {start};")
        else:
            declared = f"{self.type(op.dtype)} " * (op.name not in self._arrays)
            self.line(f"{declared}{self.variable(op.name)} = {start};")

    def accumulate(self, op: Accumulator, value: str) -> None:
        total, dtype, term = (
            self.variable(op.name),
            DTYPES[op.dtype],
            self.made_by(value, "multiply"),
        )
        if op.operation != "add":
            self.line(f"{total} = {op.operation}_{dtype.short}({total}, {self.value(value).text});")
        elif dtype.is_float and term and value in self.inlined:
            factors = ", ".join(self.value(each).text for each in term.operands)
            self.line(f"{total} = fused_{dtype.short}({factors}, {total});")
        else:
            self.line(f"{total} += {self.value(value).text};")

    def _counting(
        self, name: str, start: str, stop: str, step: str = ""
    ) -> AbstractContextManager[None]:
        advance = f"{name} += {step}" if step else f"{name}++"
        return self.block(f"for (int64_t {name} = {start}; {name} < {stop}; {advance}) {{", "}")

    def _run(self, ops: Sequence[Item], indices: Sequence[str]) -> None:
        """Straight code. What is the same in all lanes of a loop comes before that loop."""
        if not indices:
            super().walk(ops)
            return
        early = itertools.takewhile(lambda op: not isinstance(op, Store), ops)
        before = [
            op
            for op in early
            if isinstance(op, Definition) and self.lanes[op.name].isdisjoint(indices)
        ]
        super().walk(before)
        rest, index = [op for op in ops if op not in before], indices[0]
        if any(not isinstance(op, Definition) or op.name not in self.inlined for op in rest):
            start = self._starts[index]
            end = f"{start} + {self.count(index)}" if self._is_whole else self._ends[index]
            if not indices[1:] or self._is_whole:
                self.line("#pragma GCC unroll 16" if indices[1:] else "#pragma omp simd")
            with self._counting(self.name(index), start, end):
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
            later = {
                name for rest in runs[place + 1 :] for op in flattened(rest) for name in reads(op)
            }
            for op in run:
                if isinstance(op, Definition) and op.name in later and op.name not in self.inlined:
                    indices = [each for each in self._open if each in self.lanes[op.name]]
                    self._declare(op.name, self.name(op.name), indices)
            self._run(run, self._open)

    def _whole_or_ragged(self, items: Sequence[Item]) -> None:
        """With a known number of lanes, accumulators stay in registers."""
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
            step = self.count(loop.index) * (loop in blocked)
            stack.enter_context(self._counting(name, start, stop, step))
        for loop in blocked:
            whole = f"{self._starts[loop.index]} + {self.count(loop.index)}"
            end = f"minimum_i64({whole}, {self.index(loop.stop)})"
            self.line(f"int64_t {self._ends[loop.index]} = {end};")
        if blocked:
            blocked.sort(key=lambda loop: self.program.tunables[loop.lanes or ""])
            self._open = [loop.index for loop in blocked]
            stack.callback(self._open.clear)

    def loop(self, nest: Nest) -> None:
        loop, nests = nest.loop, nest.together
        sums = any(
            nest is each for feed in self.feeds.values() for each in (*feed.outside, *feed.inside)
        )
        if loop.parallel:
            sizes = [*self.program.tunables, *(each.name for each in self.parameters)]
            collapse = f" collapse({len(nests)})" * bool(nests[1:])
            self.line(
                f"#pragma omp parallel for{collapse} if ({self.index(is_large(nest, sizes))})"
            )
        elif self.has_lanes(nest) and not sums:  # it needs no blocks
            self.line("#pragma omp simd")
            with self._counting(
                self.name(loop.index), self.index(loop.start), self.index(loop.stop)
            ):
                self.walk(nest.body)
            return
        with ExitStack() as stack:
            self._enter(stack, nests)
            is_tile = loop.parallel and sums and len(self._open) > 1
            (self._whole_or_ragged if is_tile else self.walk)(nests[-1].body)
        for op in self.completed_by(nest):
            if self.has_lanes(self.feeds[op.name].inside[-1]):
                array, (index,) = self._arrays.pop(op.name)
                folded = (
                    f"fold_{op.operation}_{DTYPES[op.dtype].short}({array}, {self.count(index)})"
                )
                self.line(f"{self.type(op.dtype)} {self.name(op.name)} = {folded};")

    def function(self, entry: str) -> str:
        self.walk(self.items)
        declared = []
        for each in self.parameters:
            is_tensor = isinstance(each, Tensor)
            const = "const " * (is_tensor and each.name not in self.written)
            declared.append(
                f"{const}{self.type(each.dtype)} {'*' * is_tensor}{self.name(each.name)}"
            )
        heading = wrapped(f"void {entry}(", declared or ["void"], ") {")
        return "\n".join([*heading, *self.lines, "}"])
