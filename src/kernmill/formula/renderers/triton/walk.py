"""One launch as a Triton function. Its parallel loops are the grid."""

import re
from collections.abc import Sequence
from contextlib import ExitStack

from ...ops import INDEX, NAME, Loop, Op, Program
from ..texts import wrapped
from ..walk import Nest
from .reductions import ReductionWalk

_MAX_TRIP_COUNT = "2 ** 31 - 2 ** 24"  # a block past the end must not overflow its index
_MAX_UNCOMPENSATED = 32768  # products, whose plain sum is still as accurate as a float16 can show


def _blocks(stop: str, lanes: str | None, cdiv: str) -> str:
    if lanes:
        return f"{cdiv}({stop}, {lanes})"
    return stop if re.fullmatch(r"\w+", stop) else f"({stop})"


class TritonWalk(ReductionWalk):
    def __init__(
        self, program: Program, ops: Sequence[Op], is_wide: bool, strides: bool, is_shallow: bool
    ) -> None:
        super().__init__(program, ops, is_shallow)
        self._is_wide, self._strides = is_wide, strides
        self._widening = ".to(tl.int64)" if is_wide else ""
        self._starts = {index: self.names.fresh(f"{index}_start") for index in self.order}
        self._held: set[Loop] = set()  # loops of one iteration, whose index is still in scope
        self.grid = "1"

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
        self.line(f"{self.masks[loop.index,]} = {name} < {self.index(loop.stop)}")

    def _programs(self, stack: ExitStack, loops: Sequence[Loop]) -> None:
        """Maps the parallel loops to program ids. The last loop varies fastest."""
        blocks = (_blocks(self._in_config_terms(e.stop), e.lanes, "cdiv") for e in loops)
        self.grid = " * ".join(blocks)
        counts = [_blocks(self.index(e.stop), self.count(e.index), "tl.cdiv") for e in loops]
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
        loop, nests, masks, held = nest.loop, nest.together, self.masks.copy(), self._held.copy()
        self.may_have_read = True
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
                self.carry_when_due(op)
        if not loop.once:  # what a Python loop defines is gone after it
            self.masks, self._held = masks, held
        self.may_have_read = True
        for op in self.completed_by(nest):
            self.complete(op)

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
        for loop in self.loops.values():
            stop = re.sub(r"^min\(.*, (.*)\)$", r"\1", loop.stop)  # of a part, that of the whole
            names = set(NAME.findall(stop))
            if loop.once:
                found.append(f"{self._in_config_terms(stop)} <= {loop.lanes}")
            elif loop in self.uncarried_loops:
                found.append(f"{self._in_config_terms(stop)} <= {_MAX_UNCOMPENSATED}")
            elif names and names <= sizes and not self._is_wide:
                found.append(f"{self._in_config_terms(stop)} < {_MAX_TRIP_COUNT}")
        return found
