"""Values as Triton's blocks. Each has an axis for every loop among whose lanes it differs."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from kernmill_runtime.dtypes import DTYPES

from ...operations import is_narrow
from ...ops import INDEX, Arithmetic, Constant, Definition, Load, Op, Program, Store
from ..texts import Text, filled
from ..walk import Walk
from . import spellings


class BlockWalk(Walk):
    """Renders the straight-line code of a launch."""

    reserved, inlines_loads = spellings.RESERVED, False

    def __init__(self, program: Program, ops: Sequence[Op]) -> None:
        super().__init__(program, ops)
        self.spellings = spellings.spellings_for(program)
        self.order = [index for index, loop in self.loops.items() if loop.lanes]  # of all axes
        self.axes: list[str] = []  # of the block that is being written
        self.masks: dict[tuple[str, ...], str] = {}
        self.masks.update(((index,), self.names.fresh(f"{index}_mask")) for index in self.order)
        self.loads_zeros = False  # in the lanes that are masked
        self.may_have_read = True  # since the last store
        loaded = {op.tensor for op in ops if isinstance(op, Load)}
        self._overwrites = program.is_in_place or not self.written.isdisjoint(loaded)

    def type(self, dtype: str) -> str:
        """Indices take the type of the sizes, so no operation is spelled with theirs."""
        return "" if dtype == INDEX else DTYPES[dtype].triton_type

    @contextmanager
    def over(self, lanes: Collection[str]) -> Iterator[None]:
        before, self.axes = self.axes, [each for each in self.order if each in lanes]
        yield
        self.axes = before

    def placed(self, text: str, lanes: Collection[str]) -> str:
        if not lanes or len(lanes) == len(self.axes):
            return text
        return f"{text}[{', '.join(':' if each in lanes else 'None' for each in self.axes)}]"

    def variable(self, name: str) -> str:
        return self.placed(self.name(name), self.lanes.get(name, ()))

    def index(self, text: str) -> str:
        return super().index(text).replace("min(", "tl.minimum(")

    def mask(self, lanes: Sequence[str]) -> str:
        """The mask of these loops. A combined mask is defined where it is first needed."""
        if (key := tuple(lanes)) not in self.masks:
            with self.over(lanes):
                joined = " & ".join(self.mask([each]) for each in lanes)
            self.masks[key] = self.names.fresh(f"{''.join(lanes)}_mask")
            self.line(f"{self.masks[key]} = {joined}")
        return self.placed(self.masks[key], lanes)

    def constant(self, op: Constant) -> Text:
        number = spellings.spell_number(op.value, op.dtype)
        if is_narrow(op.dtype):
            return Text(f"tl.full([], {number}, tl.float32).to({self.type(op.dtype)})")
        return Text(f"tl.full([], {number}, {self.type(op.dtype)})")

    def operand(self, op: Constant) -> Text:
        """The text of a constant whose other operand is a tensor."""
        # Triton gives a Python number the tensor's dtype only for these, and not if subnormal.
        if op.dtype in ("float32", "int32") and not 0 < abs(op.value) < 2.0**-126:
            return Text.number(spellings.spell_number(op.value, op.dtype))
        return self.constant(op)

    def _is_shared(self, operand: str, op: Arithmetic) -> bool:
        return self.lanes.get(operand, frozenset()) < self.lanes[op.name]

    def arithmetic(self, op: Arithmetic) -> Text:
        spelling = self.spelling(op.operation, self.dtypes[op.operands[-1]], op.dtype)
        if spelling == spellings.ROUNDED_DIVISION and self._is_shared(op.operands[1], op):
            spelling = spellings.SHARED_DIVISION
        given = [self.definitions.get(each) for each in op.operands]
        has_tensor = not all(isinstance(each, Constant) for each in given)
        takes_numbers = has_tensor and spelling.startswith(("{0} ", "tl.where", "tl.m"))
        texts = [
            self.operand(each) if takes_numbers and isinstance(each, Constant) else self.value(name)
            for name, each in zip(op.operands, given, strict=True)
        ]
        return filled(spelling, texts)

    def stays_inlined(self, op: Definition) -> bool:
        with self.over(self.lanes[op.name]):
            return super().stays_inlined(op)

    def define(self, op: Definition) -> None:
        with self.over(self.lanes[op.name]):
            self.line(f"{self.name(op.name)} = {self.expression(op).text}")

    def _address(self, op: Load | Store) -> str:
        offset = self.index(op.offset)
        offset = f"({offset})" if "-" in offset else offset
        return self.name(op.tensor) if offset == "0" else f"{self.name(op.tensor)} + {offset}"

    def load(self, op: Load) -> Text:
        self.may_have_read, arguments = True, [self._address(op)]
        if self.axes:
            arguments.append(self.mask(self.axes))
            if self.loads_zeros and DTYPES[op.dtype].is_float:
                arguments.append("0.0")
        text = Text(f"tl.load({', '.join(arguments)})")
        return filled("{0} != 0", [text]) if op.dtype == "bool" else text

    def store(self, op: Store) -> None:
        if self._overwrites and self.may_have_read:
            self.line("tl.debug_barrier()  # other threads may not have read these places yet")
        self.may_have_read = False
        with self.over(self.lanes_of(op)):
            mask = [self.mask(self.axes)] if self.axes else []
            arguments = [self._address(op), self.value(op.value).text, *mask]
            self.line(f"tl.store({', '.join(arguments)})")
