"""Writes one stage as micro-operations, with its axes merged into as few loops as possible."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..language.graph import Node, topological_order
from ..operations import FUNCTIONS
from ..ops import Accumulate, Accumulator, Arithmetic, Constant, End, Index, Load, Loop, Op, Store
from ..sizes import ZERO, Size, product
from .elements import (
    Element,
    Nest,
    Variable,
    contiguity_scores,
    subexpressions,
    variables_of,
)
from .parameters import Parameters
from .stages import COLUMNS, MAP, MATRIX, PART, PRODUCT, ROWS, TILES, Stage, Write

_LETTERS = "ijklpqrs"
_TOTALS = {"add": "total", "maximum": "highest", "minimum": "lowest"}
# The tunables that give the lanes: of the last outer loops, and of the innermost one.
_ON_A_CPU = {MAP: (["BLOCK"], None), TILES: (["TILE"] * 2, None), ROWS: ([], "LANES")}
_ON_A_CPU |= {COLUMNS: (["WIDTH"], None), PRODUCT: (["BN", "BM"], None)}
_ON_A_GPU = {MAP: (["BLOCK"], None), TILES: (["TILE"] * 2, None), ROWS: (["ROWS"], "COLUMNS")}
_ON_A_GPU |= {COLUMNS: (["WIDTH"], "DEPTH"), PRODUCT: (["BM", "BN"], "BK")}
# Partial results are few and cached, so they are loaded in one block, with one latency.
_COMBINING = (["RESULTS"], "PARTS")


def _continues(outer: Variable, inner: Variable, offset: Size) -> bool:
    return offset.coefficient(outer.name) == offset.coefficient(inner.name) * inner.extent


class Span(NamedTuple):
    """The axes that one loop goes through, the outermost first."""

    name: str  # of its index
    axes: Nest

    @property
    def extent(self) -> Size:
        return product(each.extent for each in self.axes)

    def is_linear(self, offset: Size) -> bool:
        return all(_continues(*pair, offset) for pair in itertools.pairwise(self.axes))

    def digit(self, place: int, spell: Callable[[Size], str]) -> str:
        """The expression for one axis's index, from the loop's index."""
        below = product(each.extent for each in self.axes[place + 1 :])
        text = f"{self.name} // {spell(below)}" if self.axes[place + 1 :] else self.name
        return f"{text} % {spell(self.axes[place].extent)}" if place else text


def _runs(nest: Nest, accesses: Sequence[Size]) -> list[Nest]:
    """Groups neighbouring axes that can be one loop, because every access is linear across them."""
    found: list[Nest] = []
    for variable in nest:
        if found and all(_continues(found[-1][-1], variable, each) for each in accesses):
            found[-1] += (variable,)
        else:
            found.append((variable,))
    return found


def _linear(terms: Sequence[tuple[str, Size]], rest: Size) -> str:
    """The text of an offset: each index times its stride, in order, plus `rest`."""
    text = ""
    for index, stride in (term for term in terms if term[1] != ZERO):
        sign = "-" if all(number < 0 for _, number in stride.terms) else "+"
        stride = stride * -1 if sign == "-" else stride
        factor = str(stride) if len(stride.terms) == 1 else stride.bracketed
        text += f" {sign} {index}" if factor == "1" else f" {sign} {index} * {factor}"
    if rest != ZERO or not text:
        text += f" - {str(rest)[1:]}" if str(rest).startswith("-") else f" + {rest}"
    return text.removeprefix(" + ").strip()


class Style(NamedTuple):
    is_gpu: bool
    holds_rows: bool = False  # a row fits its lanes, and stays in registers
    is_across: bool = False  # rows are so short that a CPU's lanes are different rows


@dataclass
class _Scope:
    spans: list[Span] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    known: dict[object, str] = field(default_factory=dict)

    @property
    def variables(self) -> set[str]:
        return {each.name for span in self.spans for each in span.axes}


@dataclass
class _Pass:
    """The reductions and writes of one pass through the inner loops."""

    folds: list[Element] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    cached: dict[Element, Write] = field(default_factory=dict)  # values reloaded from an output


class Emitter:
    def __init__(
        self, stage: Stage, style: Style, parameters: Parameters, labels: Mapping[Node, str]
    ) -> None:
        self._stage, self._style, self._parameters, self._labels = stage, style, parameters, labels
        self._names = parameters.names.for_a_launch()
        self._accesses = stage.accesses
        lanes = _ON_A_GPU if style.is_gpu else _ON_A_CPU
        self._outer_lanes, self._inner_lanes = lanes[stage.kind]
        if style.is_across and stage.kind == ROWS and stage.outer:
            self._outer_lanes, self._inner_lanes = ["ROWS"], None
        if style.is_gpu and stage.kind == COLUMNS and all(map(self._is_over_parts, stage.nests)):
            self._outer_lanes, self._inner_lanes = _COMBINING
        self._body, self._inner = _Scope(), _Scope()
        self._cached: Mapping[Element, Write] = {}
        self._constants = (f"c{number}" for number in itertools.count())
        self._inner_spans: dict[tuple[Nest, str | None], list[Span]] = {}
        self._temporaries = (f"t{number}" for number in itertools.count())

    def _is_over_parts(self, nest: Nest) -> bool:
        return self._parameters.counts_parts(nest[-1].extent)

    def _size(self, size: Size) -> str:
        return str(self._parameters.spelled(size))

    def _digit(self, scope: _Scope, span: Span, place: int) -> str:
        if (axis := span.axes[place]) not in scope.known:
            scope.known[axis] = name = self._names.fresh(f"{span.name}_{place}")
            spelled = span.digit(place, lambda size: self._parameters.spelled(size).bracketed)
            scope.ops.append(Index(name, spelled))
        return scope.known[axis]

    def _offset(self, offset: Size) -> str:
        terms = []
        for scope in (self._body, self._inner):
            for span in scope.spans:
                strides = [offset.coefficient(each.name) for each in span.axes]
                if span.is_linear(offset):
                    terms.append((span.name, strides[-1]))
                else:
                    used = (each for each in enumerate(strides) if each[1] != ZERO)
                    terms += ((self._digit(scope, span, place), stride) for place, stride in used)
        rest = offset.substituted(dict.fromkeys(variables_of(offset), ZERO))
        terms.sort(key=lambda term: -max((len(f) for f, _ in term[1].terms), default=0))
        spelled = self._parameters.spelled
        return _linear([(index, spelled(stride)) for index, stride in terms], spelled(rest))

    def _name(self, element: Element, otherwise: str | None = None) -> str:
        label = self._labels.get(element.origin, "")
        if label in self._parameters.tensors:
            label += "_new" if label in self._stage.overwrites else "_value"
        if label and label.isascii():
            return self._names.fresh(label)
        return self._names.fresh(otherwise or next(self._temporaries))

    def _load(self, element: Element, tensor: str, offset: Size) -> Load:
        spans = (*self._body.spans, *self._inner.spans)
        used = [s.name[0] for s in spans if variables_of(offset) & {each.name for each in s.axes}]
        name = self._names.fresh(f"{tensor}_{''.join(used) or 'value'}")
        return Load(name, element.dtype, tensor, self._offset(offset))

    def _cast_size(self, size: Size, dtype: str) -> str:
        """The operand for casting a size. The host converts any size that is not a plain name."""
        if str(size) in size.factors:
            return self._size(size)
        return self._parameters.number(size, "float64" if "float" in dtype else "int64")

    def _scope_of(self, element: Element) -> _Scope:
        """The outermost scope that the element can be hoisted to."""
        return self._inner if element.variables & self._inner.variables else self._body

    def _needed_by(self, element: Element) -> Sequence[Element]:
        is_at_hand = element in self._scope_of(element).known or element in self._cached
        return () if is_at_hand else [e for e in element.operands if e.operation != "size"]

    def _value(self, element: Element) -> str:
        return [self._define(each) for each in topological_order([element], self._needed_by)][-1]

    def _define(self, element: Element) -> str:
        """Returns its name. Its operands are defined already."""
        scope = self._scope_of(element)
        if element in scope.known:
            return scope.known[element]
        operation, detail, dtype = element.operation, element.detail, element.dtype
        op: Load | Constant | Arithmetic
        if operation == "scalar":
            return str(detail)
        if operation == "size":
            return self._parameters.number(detail, "int64")
        if element in self._cached:
            op = self._load(element, *self._cached[element][:2])
        elif operation == "load":
            op = self._load(element, *detail)
        elif operation == "constant":
            op = Constant(self._names.fresh(next(self._constants)), dtype, detail)
        elif operation == "cast" and (first := element.operands[0]).operation == "size":
            size = self._cast_size(first.detail, dtype)
            op = Arithmetic(self._name(element), dtype, operation, (size,))
        else:
            operands = [self._define(each) for each in element.operands]
            op = Arithmetic(self._name(element), dtype, operation, tuple(operands))
        scope.ops.append(op)
        scope.known[element] = op.name
        return op.name

    def _store(self, scope: _Scope, writes: Sequence[Write]) -> None:
        """Emits the stores after all the values, which may read what the stores overwrite."""
        values = [self._value(write.value) for write in writes]
        places = [self._offset(write.offset) for write in writes]
        scope.ops += map(Store, (write.tensor for write in writes), places, values)

    def _spans(self, groups: Sequence[Nest], first_letter: int) -> list[Span]:
        places = ((first_letter + n) % len(_LETTERS) for n in range(len(groups)))
        names = (self._names.fresh(*_LETTERS[place:]) for place in places)
        return list(map(Span, names, groups))

    def _lanes_of(self, nest: Nest, work: _Pass) -> str | None:
        if self._stage.kind == PRODUCT:  # only tensor cores gain from a block along k
            are_float32 = all(fold.dtype == "float32" for fold in work.folds)
            return self._inner_lanes if nest[0].name.startswith(MATRIX) and are_float32 else None
        return "BLOCK" if self._style.is_gpu and not self._stage.outer else self._inner_lanes

    def _inner_loops(self, nest: Nest, work: _Pass) -> list[Loop]:
        spans, lanes, parts = self._inner.spans, self._lanes_of(nest, work), self._stage.parts
        loops = [Loop(span.name, self._size(span.extent)) for span in spans[:-1]]
        once = self._style.holds_rows and lanes == "COLUMNS" and not parts
        once = once and not self._parameters.counts_parts(spans[-1].extent)
        loops.append(Loop(spans[-1].name, self._size(spans[-1].extent), lanes=lanes, once=once))
        if parts:
            first, part = loops[0], self._body.spans[0].name
            share = self._parameters.share(spans[0].extent, parts, first.lanes)
            stop = f"min(({part} + 1) * {share}, {first.stop})"
            loops[0] = Loop(first.index, stop, f"{part} * {share}", lanes=first.lanes)
        return loops

    def _run(self, nest: Nest, work: _Pass) -> None:
        scores = contiguity_scores(self._accesses)
        ordered = tuple(sorted(nest, key=lambda each: scores[each.name]))  # contiguous axis last
        groups = [ordered] if self._style.is_gpu else _runs(ordered, self._accesses)
        if (key := (nest, self._lanes_of(nest, work))) not in self._inner_spans:
            outer_count = sum(span.axes[0].name != PART for span in self._body.spans)
            self._inner_spans[key] = self._spans(groups, outer_count)
        self._inner, self._cached = _Scope(self._inner_spans[key]), work.cached
        totals = [self._name(fold, _TOTALS[fold.detail[0]]) for fold in work.folds]
        terms = [self._value(fold.operands[0]) for fold in work.folds]
        self._inner.ops += map(Accumulate, totals, terms)
        self._store(self._inner, work.writes)
        loops = self._inner_loops(nest, work)
        for fold, total in zip(work.folds, totals, strict=True):
            self._body.ops.append(Accumulator(total, fold.dtype, fold.detail[0]))
            self._body.known[fold] = total
        self._body.ops += [*loops, *self._inner.ops, *[End()] * len(loops)]
        self._inner, self._cached = _Scope(), {}

    def _cache_in_output(self, earlier: _Pass, later: _Pass, nest: Nest) -> None:
        """If both passes need a costly value, the first stores it in the second's output."""
        made = subexpressions((fold.operands[0] for fold in earlier.folds), into_folds=False)
        for write in (each for each in later.writes if each.tensor not in self._stage.overwrites):
            for element in reversed(subexpressions([write.value], into_folds=False)):
                is_costly = element.operation in FUNCTIONS and nest[-1].name in element.variables
                is_free = element not in later.cached and element.dtype == write.value.dtype
                if is_costly and is_free and element in made:
                    later.cached[element] = write
                    earlier.writes.append(write._replace(value=element))
                    break

    def _passes(self) -> list[tuple[Nest, _Pass]]:
        stage, found = self._stage, dict[tuple[int, Nest], _Pass]()
        for fold in stage.folds:
            found.setdefault((fold.phase - 1, fold.detail[1]), _Pass()).folds.append(fold)
        inner = [write for write in stage.writes if write.nest]
        phases = [*(phase for phase, _ in found), *(write.value.phase for write in inner)]
        for write in inner:
            # Triton shares the loads of a held row only if no store comes between them.
            is_late = write.tensor in stage.overwrites or self._style.holds_rows
            phase = max(phases) if is_late else write.value.phase
            found.setdefault((phase, write.nest), _Pass()).writes.append(write)
        for (phase, nest), later in found.items():
            if self._inner_lanes == "LANES" and (phase - 1, nest) in found:
                self._cache_in_output(found[phase - 1, nest], later, nest)
        return [(key[1], found[key]) for key in sorted(found, key=lambda key: key[0])]

    def _outer_loops(self) -> list[Loop]:
        stage, lanes = self._stage, self._outer_lanes
        rest, tiled = (stage.outer[:-2], stage.outer[-2:]) if lanes[1:] else (stage.outer, ())
        groups = [rest] if rest and self._style.is_gpu else _runs(rest, self._accesses)
        # On a CPU, a panel of the right matrix stays in the cache while the rows go by.
        groups += ((each,) for each in (tiled[::-1] if lanes[:1] == ["BN"] else tiled))
        spans = self._spans(groups, 0)
        if lanes[:1] == ["BN"]:
            columns, rows = spans[-2:]  # the rows keep the earlier letter
            spans[-2:] = Span(rows.name, columns.axes), Span(columns.name, rows.axes)
        widths: list[str | None] = [*[None] * len(spans), *lanes][len(lanes) :] if spans else []
        if stage.parts:
            spans.insert(0, Span(self._names.fresh("part"), (Variable(PART, stage.parts),)))
            widths.insert(0, None)
        self._body.spans = spans
        pairs = zip(spans, widths, strict=True)
        return [
            Loop(s.name, self._size(s.extent), parallel=True, lanes=width) for s, width in pairs
        ]

    def ops(self) -> list[Op]:
        loops = self._outer_loops()
        for nest, work in self._passes():
            self._run(nest, work)
        self._store(self._body, [write for write in self._stage.writes if not write.nest])
        return [*loops, *self._body.ops, *[End()] * len(loops)]
