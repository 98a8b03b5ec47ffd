"""The tree walk that all renderers share. It inlines the values that are used once."""

import abc
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple

from kernmill_runtime.dtypes import DTYPES

from ..ops import (
    INDEX,
    NAME,
    Accumulate,
    Accumulator,
    Arithmetic,
    Constant,
    Definition,
    End,
    Index,
    Load,
    Loop,
    Names,
    Op,
    Program,
    Scalar,
    Store,
    Tensor,
    reads,
)
from .texts import LOOSE, WIDTH, Text, filled

_LONGEST_INLINED = 50
# The rounding error of a plain sum grows with its length. So an accumulator adds only this many
# terms in each lane, and then carries them into a second total by Kahan's compensated addition.
_TERMS_PER_CARRY = 32
_PRODUCTS_PER_CARRY = 256  # in a matrix product, which BLAS libraries also add in runs of hundreds


class Nest(NamedTuple):
    loop: Loop
    body: list["Item"]

    @property
    def together(self) -> list["Nest"]:
        """This loop and the parallel loops directly inside it, which are collapsed into one."""
        inner = self.body[0] if self.body else None
        if isinstance(inner, Nest) and inner.loop.parallel:
            return [self, *inner.together]
        return [self]


Item = Nest | Definition | Accumulate | Store


class Feed(NamedTuple):
    """How an accumulator gets its terms."""

    accumulator: Accumulator
    value: str
    outside: list[Nest]  # the loops around the accumulator
    inside: list[Nest]  # and those between it and its terms


def _nested(ops: Sequence[Op]) -> list[Item]:
    """Turns a launch's linear list of operations into a tree of loops."""
    bodies: list[list[Item]] = [[]]
    for op in ops:
        if isinstance(op, Loop):
            bodies[-1].append(nest := Nest(op, []))
            bodies.append(nest.body)
        elif isinstance(op, End):
            bodies.pop()
        elif isinstance(op, Definition | Accumulate | Store):
            bodies[-1].append(op)
    return bodies[0]


def flattened(items: Sequence[Item]) -> Iterator[Op]:
    for item in items:
        yield from (item.loop, *flattened(item.body)) if isinstance(item, Nest) else (item,)


def _feeds(items: Sequence[Item]) -> dict[str, Feed]:
    found: dict[str, Feed] = {}

    def visit(items: Sequence[Item], around: list[Nest]) -> None:
        for item in items:
            if isinstance(item, Nest):
                visit(item.body, [*around, item])
            elif isinstance(item, Accumulator):
                found[item.name] = Feed(item, "", around, [])
            elif isinstance(item, Accumulate):
                feed = found[item.accumulator]
                inside = around[len(feed.outside) :]
                found[item.accumulator] = feed._replace(value=item.value, inside=inside)

    visit(items, [])
    return found


class RenderedProgram(NamedTuple):
    source: str
    launches: list[dict[str, Any]]  # as a config has them
    keys: dict[str, Any]  # other keys that its implementation needs


class Walk(abc.ABC):
    """Writes one launch. A language gives its spellings, and a method for each kind of line."""

    # By operation, or by that and the dtype or kind of its last operand, as in "absolute float".
    # A cast may also name its result: "cast float to int8". In a spelling, $T is the result's type
    # in this language, and $t the short name of the last operand's dtype.
    spellings: Mapping[str, str]
    reserved: ClassVar[re.Pattern[str]]  # names that a value cannot keep
    inlines_loads: ClassVar[bool] = True

    def __init__(self, program: Program, ops: Sequence[Op]) -> None:
        self.program, self.items = program, _nested(ops)
        self.lines: list[str] = []
        self._indent = 1
        self.uses = Counter(name for op in ops for name in reads(op))
        self.parameters = [each for each in program.parameters if each.name in self.uses]
        self.written = {op.tensor for op in ops if isinstance(op, Store)}
        self.definitions = {op.name: op for op in ops if isinstance(op, Definition)}
        self.loops = {op.index: op for op in ops if isinstance(op, Loop)}
        self.feeds = _feeds(self.items)
        self.dtypes = {each.name: each.dtype for each in self.parameters}
        self.dtypes |= {name: op.dtype for name, op in self.definitions.items()}
        self.dtypes |= dict.fromkeys((*self.loops, *program.tunables), INDEX)
        self.names = Names(*self.dtypes)
        taken = filter(self.reserved.fullmatch, self.dtypes)
        self._renamed = {n: self.names.fresh(f"v{n}" if n[0] == "_" else f"{n}_") for n in taken}
        self.inlined = {name for name, op in self.definitions.items() if isinstance(op, Constant)}
        self.lanes: dict[str, frozenset[str]] = {}  # the loops among whose lanes a value differs
        self._find_inlined(self.items, frozenset())

    def _find_inlined(self, items: Sequence[Item], around: frozenset[str]) -> None:
        """A value may move to its one use, unless a store or a loop lies between them."""
        movable: set[str] = set()
        for item in items:
            if isinstance(item, Nest):
                own = frozenset([item.loop.index] if self.has_lanes(item) else [])
                self.lanes[item.loop.index], movable = own, set()
                self._find_inlined(item.body, around | own)
                continue
            is_value = isinstance(item, Definition) and not isinstance(item, Accumulator)
            lanes = self.lanes_of(item) if is_value else around
            operands = movable.intersection(reads(item))
            self.inlined |= {name for name in operands if self._may_move(name, lanes)}
            if isinstance(item, Store):
                movable = set()
            elif isinstance(item, Definition):
                self.lanes[item.name] = lanes
                is_inlined_load = isinstance(item, Load) and self.inlines_loads
                if (isinstance(item, Arithmetic) or is_inlined_load) and self.uses[item.name] == 1:
                    movable.add(item.name)

    def _may_move(self, name: str, lanes: frozenset[str]) -> bool:
        """A value must not move into more lanes, each of which would repeat its work."""
        op = self.definitions[name]
        is_free = isinstance(op, Load) or self.made_by(name, "cast") is not None
        return self.lanes[name] == lanes or (is_free and self.inlined.isdisjoint(reads(op)))

    def has_lanes(self, nest: Nest) -> bool:
        return bool(nest.loop.lanes)

    def lanes_of(self, op: Op) -> frozenset[str]:
        return frozenset().union(*(self.lanes.get(name, ()) for name in reads(op)))

    def count(self, index: str) -> str:
        """The tunable that gives a loop's lanes."""
        return self.name(self.loops[index].lanes or "")

    def made_by(self, name: str, operation: str) -> Arithmetic | None:
        op = self.definitions.get(name)
        return op if isinstance(op, Arithmetic) and op.operation == operation else None

    def name(self, name: str) -> str:
        return self._renamed.get(name, name)

    def line(self, text: str) -> None:
        """Adds a line. A long one is wrapped after a comma, which is always inside brackets."""
        text, margin = "    " * self._indent + text, "    " * (self._indent + 1)
        while len(text) > WIDTH and "#" not in text and ", " in text[:WIDTH]:
            place = text.rindex(", ", 0, WIDTH)
            self.lines.append(text[: place + 1])
            text = margin + text[place + 2 :]
        self.lines.append(text)

    @contextmanager
    def block(self, opening: str, closing: str | None = None) -> Iterator[None]:
        self.line(opening)
        self._indent += 1
        yield
        self._indent -= 1
        if closing:
            self.line(closing)

    def variable(self, name: str) -> str:
        """How a value that has a line of its own is read."""
        return self.name(name)

    def index(self, text: str) -> str:
        return NAME.sub(lambda found: self.variable(found[0]), text)

    def spelling(self, operation: str, dtype: str, result: str) -> str:
        kinds, short = [dtype], dtype
        if facts := DTYPES.get(dtype):
            kinds, short = [dtype, facts.kind], facts.short
            if facts.is_integer:
                kinds.append("integer")
        keys = [f"{operation} {kind}{to}" for to in (f" to {result}", "") for kind in kinds]
        text = next(filter(None, map(self.spellings.get, [*keys, operation])))
        return text.replace("$T", self.type(result)).replace("$t", short)

    def arithmetic(self, op: Arithmetic) -> Text:
        spelling = self.spelling(op.operation, self.dtypes[op.operands[-1]], op.dtype)
        return filled(spelling, [*map(self.value, op.operands)])

    def expression(self, op: Definition) -> Text:
        match op:
            case Constant():
                return self.constant(op)
            case Load():
                return self.load(op)
            case Arithmetic():
                return self.arithmetic(op)
        assert isinstance(op, Index)
        return Text(self.index(op.expression), LOOSE)

    def value(self, name: str) -> Text:
        if name in self.inlined:
            return self.expression(self.definitions[name])
        return Text(self.variable(name))

    def stays_inlined(self, op: Definition) -> bool:
        """A value with a long text is not inlined after all. Call this in the list's order."""
        is_movable = op.name in self.inlined and not isinstance(op, Constant)
        if is_movable and len(self.expression(op).text) > _LONGEST_INLINED:
            self.inlined.remove(op.name)
        return op.name in self.inlined

    def walk(self, items: Sequence[Item]) -> None:
        for item in items:
            match item:
                case Nest():
                    self.loop(item)
                case Accumulator():
                    self.accumulator(item)
                case Accumulate():
                    self.accumulate(self.feeds[item.accumulator].accumulator, item.value)
                case Store():
                    self.store(item)
                case _ if not self.stays_inlined(item):
                    self.define(item)

    def completed_by(self, nest: Nest) -> list[Accumulator]:
        """The accumulators that have their values when this loop ends."""
        return [feed.accumulator for feed in self.feeds.values() if feed.inside[0] is nest]

    def fed_in(self, nest: Nest) -> list[Accumulator]:
        """The accumulators that get a term in each iteration of this very loop."""
        return [feed.accumulator for feed in self.feeds.values() if feed.inside[-1] is nest]

    def terms_per_carry(self, op: Accumulator) -> int | None:
        """The terms between compensations; None if it never rounds, or each lane has one term."""
        feed = self.feeds[op.name]
        is_once = all(nest.loop.once and self.has_lanes(nest) for nest in feed.inside)
        if op.operation != "add" or not DTYPES[op.dtype].is_float or is_once:
            return None
        if term := self.made_by(feed.value, "multiply"):
            left, right = (self.lanes.get(each, frozenset()) for each in term.operands)
            if left - right and right - left:
                return _PRODUCTS_PER_CARRY
        return _TERMS_PER_CARRY

    def start_of(self, op: Accumulator) -> Constant:
        dtype = DTYPES[op.dtype]
        least, greatest = (-math.inf, math.inf) if dtype.is_float else dtype.bounds
        start = {"add": 0, "minimum": greatest, "maximum": least}[op.operation]
        return Constant("", op.dtype, start)

    def passed(self, parameter: Tensor | Scalar) -> str:
        """The expression that a launch's `call` passes for the parameter."""
        given = parameter.expression if isinstance(parameter, Scalar) else None
        return given or parameter.name

    @abc.abstractmethod
    def type(self, dtype: str) -> str: ...

    @abc.abstractmethod
    def constant(self, op: Constant) -> Text: ...

    @abc.abstractmethod
    def load(self, op: Load) -> Text: ...

    @abc.abstractmethod
    def define(self, op: Definition) -> None: ...

    @abc.abstractmethod
    def loop(self, nest: Nest) -> None: ...

    @abc.abstractmethod
    def accumulator(self, op: Accumulator) -> None: ...

    @abc.abstractmethod
    def accumulate(self, op: Accumulator, value: str) -> None: ...

    @abc.abstractmethod
    def store(self, op: Store) -> None: ...


def entry_names(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{number + 1}" for number in range(count)]
