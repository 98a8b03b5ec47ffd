"""The micro-operations: a typed, linear IR whose meaning is that of its plain nested loops.

A value is named by the operation that defines it, and is in scope until its loop ends. Bounds and
offsets are expressions of integers, sizes, tunables and indices, with + - * // % and min.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

INDEX = "index"  # the dtype of loop indices and sizes, whose width is the renderer's choice


@dataclass(frozen=True)
class Loop:
    index: str
    stop: str
    start: str = "0"
    parallel: bool = False  # its iterations may run in any order, on different threads
    lanes: str | None = None  # a tunable: so many iterations may run as one vector
    once: bool = False  # a promise that it has no more iterations than lanes

    def __str__(self) -> str:
        traits = {"parallel": self.parallel, f"{self.lanes} lanes": self.lanes, "once": self.once}
        heading = f"loop {self.index} from {self.start} to {self.stop}"
        return ", ".join([heading, *(trait for trait, is_set in traits.items() if is_set)])


@dataclass(frozen=True)
class End:
    def __str__(self) -> str:
        return "end"


@dataclass(frozen=True)
class Barrier:
    """Ends a launch. It stands outside all loops, and the next launch sees all earlier stores."""

    def __str__(self) -> str:
        return "barrier"


@dataclass(frozen=True)
class Index:
    name: str
    expression: str
    dtype: str = field(default=INDEX, init=False)

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype} = {self.expression}"


@dataclass(frozen=True)
class Constant:
    name: str
    dtype: str
    value: float

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype} = constant {self.value!r}"


@dataclass(frozen=True)
class Load:
    name: str
    dtype: str
    tensor: str
    offset: str  # in elements

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype} = load {self.tensor}[{self.offset}]"


@dataclass(frozen=True)
class Arithmetic:
    name: str
    dtype: str
    operation: str
    operands: Sequence[str]

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype} = {self.operation} {', '.join(self.operands)}"


@dataclass(frozen=True)
class Accumulator:
    """One `Accumulate` in a later loop feeds it, in any order. After that loop it is a value."""

    name: str
    dtype: str
    operation: str  # add, minimum or maximum

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype} = accumulator {self.operation}"


@dataclass(frozen=True)
class Accumulate:
    accumulator: str
    value: str

    def __str__(self) -> str:
        return f"accumulate {self.value} into {self.accumulator}"


@dataclass(frozen=True)
class Store:
    tensor: str
    offset: str
    value: str

    def __str__(self) -> str:
        return f"store {self.value} into {self.tensor}[{self.offset}]"


Definition = Index | Constant | Load | Arithmetic | Accumulator
Op = Loop | End | Barrier | Definition | Accumulate | Store


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    elements: str | None = None  # an expression, which makes it a workspace


@dataclass(frozen=True)
class Scalar:
    """A value that every launch has. With the dtype `INDEX`, it is a size."""

    name: str
    dtype: str = INDEX
    expression: str | None = None  # what a call passes for it, if not its name


@dataclass(frozen=True)
class Program:
    parameters: Sequence[Tensor | Scalar]
    ops: Sequence[Op]
    tunables: Mapping[str, int] = field(default_factory=dict)
    is_in_place: bool = False  # whether two of its tensors may be the same memory

    def _lines(self) -> Iterator[str]:
        for each in self.parameters:
            if isinstance(each, Scalar):
                value = f" = {each.expression}" if each.expression else ""
                yield f"scalar {each.name}: {each.dtype}{value}"
            elif each.elements:
                yield f"workspace {each.name}: {each.dtype}[{each.elements}]"
            else:
                yield f"tensor {each.name}: {each.dtype}"
        yield from (f"tunable {name} = {value}" for name, value in self.tunables.items())
        depth = 0
        for op in self.ops:
            depth -= isinstance(op, End)
            yield f"{'  ' * depth}{op}"
            depth += isinstance(op, Loop)

    def __str__(self) -> str:
        return "\n".join(self._lines())


NAME = re.compile(r"\b[A-Za-z_]\w*\b(?!\()")  # in a bound or an offset


def reads(op: Op) -> list[str]:
    """The names that the operation reads, each as often as it occurs."""
    match op:
        case Loop():
            return NAME.findall(f"{op.start} {op.stop} {op.lanes or ''}")
        case Index():
            return NAME.findall(op.expression)
        case Load():
            return [op.tensor, *NAME.findall(op.offset)]
        case Arithmetic():
            return list(op.operands)
        case Accumulate():
            return [op.accumulator, op.value]
        case Store():
            return [op.tensor, *NAME.findall(op.offset), op.value]
    return []


def launches(ops: Sequence[Op]) -> list[list[Op]]:
    found: list[list[Op]] = [[]]
    for op in ops:
        if isinstance(op, Barrier):
            found.append([])
        else:
            found[-1].append(op)
    return found


class Names:
    """Hands out names that are not taken yet."""

    def __init__(self, *taken: str, around: "Names | None" = None) -> None:
        self._taken, self._around = set(taken), around
        self._in_launches: set[str] = set()

    def for_a_launch(self) -> "Names":
        """A scope whose names may be reused by other launches, but never clash with a parameter."""
        return Names(around=self)

    def _is_free(self, name: str) -> bool:
        others = self._around._taken if self._around else self._in_launches
        return name not in self._taken and name not in others

    def fresh(self, *preferred: str) -> str:
        stem = f"{preferred[0]}_" if preferred[0][-1].isdigit() else preferred[0]
        numbered = (f"{stem}{number}" for number in itertools.count(2))
        name = next(filter(self._is_free, itertools.chain(preferred, numbered)))
        self._taken.add(name)
        (self._around or self)._in_launches.add(name)
        return name
