"""The guards that only compiling shows, such as the one for a C prototype's `int n`.

Fallbacks are chosen before anything is compiled. Where one turns out to refuse calls that its
config allows, the variants that it was meant to cover are considered again.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import Scope, parse

from ..errors import BuildError
from ..model.spec import Clause
from ..model.strides import layout_reads
from ..model.variants import Variant
from ..model.workloads import workload_scope
from .candidates import Candidate, folded
from .generality import covers, fallbacks

_MAX_TRIED = 32  # if more variants are left uncovered, only a sample of them is compiled
_USUAL_SIZE = 16
_POWERS = (*range(12), *range(12, 64, 4))  # of two, by which sizes are scaled

# Returns the binding guards of a compiled variant, or None if it is not compiled.
GuardsOf = Callable[[Candidate], Sequence[str] | None]


class Supplement(NamedTuple):
    to_try: list[Candidate]  # they must be compiled before it is known what ships
    to_ship: list[Candidate]


def _scaled_calls(variant: Variant) -> Iterator[Scope]:
    """The config's first shape, scaled up in each size and integer, and then in all at once."""
    signature = variant.signature
    integers = [a.name for a in signature.scalars if a.dtype(variant.types).is_integer]
    names = [*signature.free_sizes, *integers]
    shape = dict(next(iter(variant.applicable_shapes(variant.implementation.shapes)), {}))
    start = {name: shape.get(name) or _USUAL_SIZE for name in names}
    scalings = [*(([name], 1) for name in names), *(([name], -1) for name in integers), (names, 1)]
    for (changed, sign), power in itertools.product(scalings, _POWERS):
        call = shape | start | {name: sign * start[name] * 2**power for name in changed}
        with contextlib.suppress(BuildError):
            yield workload_scope(signature, variant.types, call)


def _holds(guard: str, call: Scope) -> bool | None:
    """None if sizes alone cannot tell, as for a tensor's alignment."""
    try:
        return bool(parse(guard)(call))
    except ExpressionError:
        return None


class BindingGuards:
    """Finds those of a binary's guards that can refuse a call which the config's guards accept."""

    def __init__(self) -> None:
        self._calls: dict[tuple[str, str], list[Scope]] = {}  # by implementation and flavor
        self._found: dict[str, list[str]] = {}

    def _is_binding(self, limit: str, variant: Variant, candidate: Candidate) -> bool:
        if layout_reads([limit], variant.kernel.signature):
            return True  # the calls below are contiguous, and a view may fail it at any size
        if (key := (candidate.implementation, candidate.flavor)) not in self._calls:
            self._calls[key] = list(_scaled_calls(variant))
        own = [each for each in candidate.limits if each not in candidate.suits]

        def is_accepted(call: Scope) -> bool:
            return all(_holds(each, call) is not False for each in own)

        calls = self._calls[key]
        refused = (call for call in calls if not _holds(limit, call))
        return not any(map(is_accepted, calls)) or any(map(is_accepted, refused))

    def of(self, variant: Variant, candidate: Candidate, guards: Iterable[str]) -> list[str]:
        if variant.id not in self._found:
            place = variant.implementation.place
            limits = folded([Clause(parse(guard), place) for guard in guards], variant)
            self._found[variant.id] = [e for e in limits if self._is_binding(e, variant, candidate)]
        return self._found[variant.id]


def _sample(candidates: Sequence[Candidate]) -> list[Candidate]:
    """A few candidates, among which every family has every value of every tunable."""
    if len(candidates) <= _MAX_TRIED:
        return list(candidates)
    seen: set[tuple[Any, ...]] = set()
    chosen = []
    for candidate in candidates:
        choices = {(candidate.family, *map(repr, item)) for item in candidate.tunables.items()}
        if not seen >= (choices := choices or {(candidate.family,)}):
            seen |= choices
            chosen.append(candidate)
    return chosen


def supplement(
    chosen: Sequence[Candidate],
    candidates: Sequence[Candidate],
    guards_of: GuardsOf,
    rank: Callable[[Candidate], Any],
) -> Supplement:
    """The `candidates` of one flavor that cover calls which the `chosen` fallbacks refuse."""

    def as_compiled(candidate: Candidate) -> Candidate:
        limits = [*candidate.limits, *(guards_of(candidate) or ())]
        return dataclasses.replace(candidate, limits=limits)

    names = {each.id for each in chosen}
    others = [each for each in candidates if each.id not in names]
    covering = [each for each in chosen if any(covers(each, other) for other in others)]
    if not any(map(guards_of, covering)):
        return Supplement([], [])
    exact = [*map(as_compiled, chosen)]

    def is_uncovered(candidate: Candidate) -> bool:
        return not any(covers(each, candidate) for each in exact)

    uncovered = [*filter(is_uncovered, sorted(others, key=rank))]
    compiled = [as_compiled(each) for each in uncovered if guards_of(each) is not None]
    return Supplement(_sample(uncovered), fallbacks([*filter(is_uncovered, compiled)], rank))
